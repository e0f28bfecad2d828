package franz

import (
	"errors"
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
	_, err := brokers[d.probes%len(brokers)].Request(d.life, request)
	return err
}
