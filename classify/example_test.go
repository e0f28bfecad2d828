package classify_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl/classify"
)

func ExampleClassify() {
	err := fmt.Errorf("flushing: %w", &sarama.ProducerError{
		Msg: &sarama.ProducerMessage{Topic: "orders"},
		Err: sarama.ErrTopicAuthorizationFailed,
	})
	v := classify.Classify(err)
	fmt.Println(v)
	fmt.Println("worth a retry:", v.Disposition != classify.Fatal)
	// Output:
	// AUTH/authorization FATAL (kafka_29 at orders)
	// worth a retry: false
}

func ExampleWithEvidence() {
	// A proxy answered 403 in HTML, and the client kept only its failure to
	// parse that. Our transport saw the status.
	err := errors.New("invalid character '<' looking for beginning of value")
	err = classify.WithEvidence(err, classify.Evidence{Code: "http_403", Target: "https://registry:8081/schemas/ids/7"})
	fmt.Println(classify.Classify(err))
	// Output: AUTH/authorization FATAL (http_403 at registry:8081)
}

func ExampleBoundary() {
	read, cleanup := sarama.ErrLeaderNotAvailable, sarama.ErrClosedClient
	fmt.Println(classify.Classify(errors.Join(read, cleanup)).Disposition)
	fmt.Println(classify.Classify(errors.Join(classify.Boundary(read), cleanup)).Disposition)
	// Output:
	// FATAL
	// RETRIABLE
}

type quotaError struct{}

func (quotaError) Error() string { return "over quota" }

func ExampleNew() {
	classifier := classify.New(classify.WithSourceRule(func(err error, _ classify.Evidence) (classify.Verdict, bool) {
		_, ok := err.(quotaError) //nolint:errorlint // a rule is offered each cause in its turn
		return classify.Verdict{Category: classify.SourceRead, Disposition: classify.Retriable, Code: "acme_quota"}, ok
	}))
	fmt.Println(classifier.Classify(fmt.Errorf("polling: %w", quotaError{})))
	// Output: SOURCE_READ RETRIABLE (acme_quota)
}

func ExampleWithVerdict() {
	err := classify.WithVerdict(context.DeadlineExceeded, classify.Verdict{Disposition: classify.Fatal, Code: "export_expired"})
	fmt.Println(classify.Classify(fmt.Errorf("reading: %w", err)))
	fmt.Println(err, errors.Is(err, context.DeadlineExceeded))
	fmt.Println(classify.Classify(classify.WithVerdict(err, classify.Verdict{Disposition: classify.Retriable})))
	fmt.Println(classify.WithVerdict(nil, classify.Verdict{Disposition: classify.Fatal}))
	// Output:
	// UNCLASSIFIED FATAL (export_expired)
	// context deadline exceeded true
	// UNCLASSIFIED RETRIABLE (custom)
	// <nil>
}
