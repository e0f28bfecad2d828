package classify_test

import (
	"fmt"
	"os"
	"syscall"
	"testing"

	"github.com/IBM/sarama"

	"github.com/pawl/pawl/classify"
)

func BenchmarkChainOfFive(b *testing.B) {
	under := func(wrappers int, err error) error {
		for range wrappers {
			err = fmt.Errorf("sending a batch: %w", err)
		}
		return err
	}
	for _, f := range []fixture{
		{name: "kafka", err: under(3, &sarama.ProducerError{Msg: &sarama.ProducerMessage{Topic: "orders"}, Err: denied})},
		{name: "network", err: under(2, dial(os.NewSyscallError("connect", syscall.ECONNREFUSED)))},
		{name: "grpc", err: under(4, grpc(14, ""))},
		{name: "unknown", err: under(4, errOpaque)},
	} {
		b.Run(f.name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				classify.Classify(f.err)
			}
		})
	}
}

// BenchmarkTreeSize reports the time per error, which should not grow with
// the tree.
func BenchmarkTreeSize(b *testing.B) {
	for _, shape := range []struct {
		name string
		grow func(error) error
	}{
		{"deep", wrap},
		{"shared", func(err error) error { return fork{err, err} }},
	} {
		for _, size := range []int{100, 1000, 10_000, 100_000} {
			var err error = denied
			for range size - 1 {
				err = shape.grow(err)
			}
			b.Run(fmt.Sprintf("%s/%d", shape.name, size), func(b *testing.B) {
				for b.Loop() {
					classify.Classify(err)
				}
				b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*size), "ns/error")
			})
		}
	}
}
