package fault

import "errors"

// Advice that ends a failure's text. It is in the error's chain, so that the command can add the
// flag that follows it.
var (
	ErrNeedsDeadLetters = errors.New("mend it, or set a dead-letter handler")
	ErrNeedsTLS         = errors.New("expects TLS: turn TLS on, or use the brokers' plaintext port")
	ErrNeedsSASL        = errors.New("expects a SASL login: turn SASL on")
)
