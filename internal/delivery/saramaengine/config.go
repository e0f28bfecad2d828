// Package saramaengine carries the sender's records over sarama's async producer.
//
// Dial builds the client itself, and so can keep it retrying through an outage,
// see the true cause of a failure, and abort. Adopt takes a producer as it is.
package saramaengine

import (
	"fmt"
	"time"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl/internal/delivery/engine"
)

const (
	// sarama allocates 32 bytes per retry for each partition, so a Retry.Max
	// near the largest int passes Validate and then takes the process down.
	maxRetries = 100_000

	// linger is how long Dial lets a batch wait when the caller has set a size
	// to flush at and no time, which would hang a barrier.
	linger = 5 * time.Millisecond

	defaultNetTimeout = 30 * time.Second // sarama's
)

func refusal(format string, args ...any) error {
	return sarama.ConfigurationError(fmt.Sprintf(format, args...))
}

// check refuses a config that would break the promise, hang a barrier or crash.
func check(cfg *sarama.Config, s *engine.Settings) error {
	p := &cfg.Producer
	switch {
	case p.Transaction.ID != "":
		return refusal("Producer.Transaction.ID must be empty: the sender does not use transactions")
	case p.RequiredAcks != sarama.WaitForAll:
		return refusal("Producer.RequiredAcks must be WaitForAll, or an acknowledged record can be lost; start from producer.NewConfig")
	case !p.Return.Successes:
		return refusal("Producer.Return.Successes must be true, or no barrier passes; start from producer.NewConfig")
	case !p.Return.Errors:
		return refusal("Producer.Return.Errors must be true, or failures go unheard; start from producer.NewConfig")
	case neverFlushes(cfg):
		return refusal("Producer.Flush.Frequency must be set along with Flush.Messages or Flush.Bytes, or a partial batch is never sent")
	case p.Flush.Frequency >= s.DeliveryTimeout:
		return refusal("Producer.Flush.Frequency must be below the delivery timeout of %v", s.DeliveryTimeout)
	case p.Retry.Max > maxRetries:
		return refusal("Producer.Retry.Max must be at most %d: sarama allocates memory for every retry of every partition", maxRetries)
	}
	return cfg.Validate()
}

func neverFlushes(cfg *sarama.Config) bool {
	f := &cfg.Producer.Flush
	return f.Frequency == 0 && (f.Messages > 0 || f.Bytes > 0)
}

func traits(cfg *sarama.Config, owned bool) engine.Traits {
	return engine.Traits{
		MaxRecordBytes: cfg.Producer.MaxMessageBytes,
		LimitName:      "Producer.MaxMessageBytes",
		NoHeaders:      !cfg.Version.IsAtLeast(sarama.V0_11_0_0),
		Owned:          owned,
	}
}

// strengthen returns a copy of the caller's config with what the promise needs.
func strengthen(theirs *sarama.Config, s *engine.Settings) (*sarama.Config, error) {
	cfg := *theirs
	p := &cfg.Producer
	p.RequiredAcks = sarama.WaitForAll
	p.Return.Successes, p.Return.Errors = true, true
	p.Interceptors = nil // the sender runs them
	if p.Idempotent = !s.NoIdempotence; p.Idempotent {
		if !cfg.Version.IsAtLeast(sarama.V0_11_0_0) {
			return nil, refusal("Version must be 0.11 or later for idempotence; raise it, or pass producer.WithoutIdempotence")
		}
		cfg.Net.MaxOpenRequests = 1
	}
	if neverFlushes(&cfg) || s.Gather > 0 && p.Flush.Frequency == 0 { // or a gathered run would take several requests
		p.Flush.Frequency = linger
	}

	// The delivery timeout ends retrying, and the sender's buffer bounds memory.
	// sarama's own limits work by failing records.
	p.Retry.Max = len(resendPauses(s.DeliveryTimeout))
	p.Retry.MaxBufferLength, p.Retry.MaxBufferBytes = 0, 0
	p.Transaction.Retry.Max, p.Transaction.Retry.Backoff = 0, 0
	cfg.Metadata.Retry.Max = 0
	cfg.Metadata.Full = false
	cfg.Metadata.SingleFlight = true

	for _, timeout := range []*time.Duration{&cfg.Net.DialTimeout, &cfg.Net.ReadTimeout, &cfg.Net.WriteTimeout} {
		if *timeout == defaultNetTimeout {
			*timeout = s.RequestTimeout()
		}
	}
	if p.Timeout >= cfg.Net.ReadTimeout {
		p.Timeout = max(cfg.Net.ReadTimeout*3/4, time.Millisecond).Truncate(time.Millisecond)
	}
	if cfg.Net.SASL.Mechanism == sarama.SASLTypeOAuth {
		cfg.Net.SASL.Version = sarama.SASLHandshakeV1 // or each connection writes this, in a race
	}
	if cfg.Net.Proxy.Enable && cfg.Net.Proxy.Dialer == nil {
		return nil, refusal("Net.Proxy.Dialer must be set when Net.Proxy.Enable is")
	}
	return &cfg, check(&cfg, s)
}
