package franz

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/pawl/pawl/internal/delivery/engine"
)

// throttles tells the sender of brokers' pauses.
type throttles struct{ sink engine.Sink }

func (t throttles) OnBrokerThrottle(_ kgo.BrokerMetadata, pause time.Duration, _ bool) {
	t.sink.Throttled(pause)
}

// flush has the client send its batches now. With a context that has ended, Flush does only that.
func (d *dialled) flush() {
	ended, end := context.WithCancel(context.Background())
	end()
	_ = d.client.Flush(ended)
}

// probe is an engine.Prober. franz-go keeps a connection apart for records, and does not
// retry a request to a given broker.
func (d *dialled) probe(topic string, names []string) error {
	if limit, _ := d.client.OptValue(kgo.BrokerMaxWriteBytes).(int32); limit < probeRequestBytes {
		return nil // the caller has fitted the requests
	}
	brokers := d.client.DiscoveredBrokers()
	if len(brokers) == 0 {
		return errors.New("no broker is known")
	}
	d.probes++
	request := kmsg.NewPtrDescribeConfigsRequest()
	request.Resources = []kmsg.DescribeConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic, ConfigNames: names},
	}
	_, err := brokers[d.probes%len(brokers)].Request(d.life, presized{request})
	return err
}

// presized is a probe that is encoded in one allocation. franz-go sends a broker no records while it
// encodes a request for it, which takes tens of milliseconds if the buffer grows step by step.
type presized struct{ kmsg.Request }

func (r presized) AppendTo(dst []byte) []byte {
	return r.Request.AppendTo(slices.Grow(dst, probeRequestBytes))
}
