package connect

import (
	"regexp"

	"github.com/pawl/pawl/cmd/pawl/internal/exit"
)

var topicPattern = regexp.MustCompile(`^[a-zA-Z0-9._-]{1,249}$`)

// CheckTopic refuses a flag whose value is not a topic's name.
func CheckTopic(flag, topic string) error {
	switch {
	case topic == "":
		return exit.Usagef("%s is required", flag)
	case !topicPattern.MatchString(topic) || topic == "." || topic == "..":
		return exit.Usagef("%s: %q is not a topic's name, which is up to 249 of a-z A-Z 0-9 . _ -", flag, topic)
	}
	return nil
}
