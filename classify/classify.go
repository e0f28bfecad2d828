package classify

import (
	"errors"
	"io"
	"net"
	"slices"
	"strconv"

	"github.com/IBM/sarama"
)

// Classifier applies the built-in rules. A nil *Classifier is valid.
type Classifier struct{}

// Classify applies the built-in rules to err.
func Classify(err error) Verdict { return (*Classifier)(nil).Classify(err) }

// Classify returns the verdict on err.
func (c *Classifier) Classify(err error) Verdict {
	var self interface{ Verdict() Verdict }
	if errors.As(err, &self) {
		return self.Verdict()
	}
	v := Verdict{Err: err}
	var code sarama.KError
	if errors.Is(err, sarama.ErrSASLAuthenticationFailed) {
		code = sarama.ErrSASLAuthenticationFailed
	}
	var op *net.OpError
	var cfg sarama.ConfigurationError
	switch {
	case code != 0 || errors.As(err, &code):
		v.Code = "kafka_" + strconv.Itoa(int(code))
		in := func(codes ...sarama.KError) bool { return slices.Contains(codes, code) }
		switch {
		case in(33, 34, 58):
			v.Category, v.Reason, v.Disposition = Auth, Authentication, Fatal
		case in(29, 30, 31, 53, 65):
			v.Category, v.Reason, v.Disposition = Auth, Authorization, Fatal
		case in(2, 3, 5, 6, 7, 8, 9, 13, 14, 15, 16, 19, 20, 41, 51, 56, 74, 75, 89):
			v.Category, v.Disposition = SourceRead, Retriable
		case in(1):
			v.Category, v.Disposition = SourceRead, Fatal
		case in(10, 18, 32, 87, 4, 12, 17, 21, 35, 42, 43, 44):
			v.Disposition = Fatal
		case in(45, 47, 49, 59, 120, 22, 25, 27):
			v.Disposition = Retriable
		}
	case errors.As(err, &cfg):
		v.Disposition, v.Code = Fatal, "kafka_configuration"
	case errors.As(err, &op), errors.Is(err, sarama.ErrOutOfBrokers), errors.Is(err, io.EOF):
		v.Category, v.Disposition, v.Code = SourceRead, Retriable, "network"
	}
	return v
}
