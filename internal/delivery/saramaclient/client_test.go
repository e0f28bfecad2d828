package saramaclient

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"net"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy/xerial"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/rcrowley/go-metrics"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/pawl/pawl/internal/delivery/batch"
	"github.com/pawl/pawl/internal/delivery/core"
	"github.com/pawl/pawl/internal/delivery/transport"
)

// Whole senders on this client are tested in e2e/sender and e2e/kafka.

func TestMain(m *testing.M) {
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("github.com/rcrowley/go-metrics.(*meterArbiter).tick"))
}

// broker is sarama's mock on loopback. It is broker 1, and leads the topic "t".
type broker struct {
	*sarama.MockBroker
	t *testing.T
}

func newBroker(t *testing.T, answers map[string]sarama.MockResponse) broker {
	b := broker{sarama.NewMockBroker(t, 1), t}
	t.Cleanup(b.Close)
	b.answer(answers)
	return b
}

func (b broker) answer(answers map[string]sarama.MockResponse) {
	all := map[string]sarama.MockResponse{"MetadataRequest": sarama.NewMockMetadataResponse(b.t).SetBroker(b.Addr(), 1).SetLeader("t", 0, 1)}
	for request, response := range answers {
		all[request] = response
	}
	b.SetHandlerByMap(all)
}

func newConfig(version sarama.KafkaVersion) *sarama.Config {
	cfg := sarama.NewConfig()
	cfg.Version, cfg.ApiVersionsRequest = version, false
	return cfg
}

func open(t *testing.T, cfg *sarama.Config, seeds ...string) *transport.Transport[struct{}] {
	t.Helper()
	life, end := context.WithCancel(t.Context())
	c, err := Open[struct{}](seeds, cfg, transport.Env{Life: life, DeliveryTimeout: 4 * time.Minute})
	require.NoError(t, err)
	t.Cleanup(func() { end(); c.Close() })
	return c
}

// request has a batch of one record for each of the partitions of "t".
func request(broker int32, partitions ...int32) *core.Request {
	r, value := &core.Request{Broker: broker}, bytes.Repeat([]byte("v"), 1000)
	for _, partition := range partitions {
		b := &core.Batch{Topic: "t", Partition: partition, Data: new(batch.Records)}
		batch.Append[batch.Header](b.Data, nil, value, nil, 1, batch.Body[batch.Header](nil, value, nil))
		r.Batches = append(r.Batches, b)
	}
	return r
}

func TestEachBatchGetsItsOwnAnswerInTheVersionThatKafkaHas(t *testing.T) {
	for kafka, version := range map[sarama.KafkaVersion]int16{
		sarama.V0_11_0_0: 3, sarama.V1_1_0_0: 5, sarama.V2_0_0_0: 6, sarama.V2_3_0_0: 7, sarama.V3_0_0_0: 8,
	} {
		assert.Equal(t, version, produceVersion(kafka))
	}
	for kafka, waited := range map[sarama.KafkaVersion]bool{sarama.V1_1_0_0: true, sarama.V2_0_0_0: false} {
		b := newBroker(t, map[string]sarama.MockResponse{"ProduceRequest": sarama.NewMockProduceResponse(t).SetError("t", 1, sarama.ErrNotEnoughReplicas)})
		cfg := newConfig(kafka)
		c := open(t, cfg, b.Addr())
		require.NoError(t, c.Reach())
		for range 2 {
			response, err := c.Produce(request(1, 1, 0))
			require.NoError(t, err)
			assert.Equal(t, core.Response{Results: []core.Result{{Answered: true, Code: 19}, {Answered: true}}, Waited: waited}, response)
		}
		sent, _ := b.History()[1].Request.(*sarama.ProduceRequest)
		assert.Equal(t, sarama.WaitForAll, sent.RequiredAcks)
		ratio, _ := cfg.MetricRegistry.Get("compression-ratio").(metrics.Histogram)
		assert.EqualValues(t, 100, ratio.Max())
	}
}

func TestResponseThatLacksABatchAcknowledgesNothing(t *testing.T) {
	b := newBroker(t, map[string]sarama.MockResponse{"ProduceRequest": sarama.NewMockWrapper(&sarama.ProduceResponse{Version: 6})})
	c := open(t, newConfig(sarama.V2_0_0_0), b.Addr())
	require.NoError(t, c.Reach())
	response, err := c.Produce(request(1, 0))
	require.NoError(t, err)
	assert.Equal(t, []core.Result{{}}, response.Results)

	_, err = c.Produce(request(2, 0))
	assert.ErrorIs(t, err, sarama.ErrBrokerNotAvailable)
}

func TestConnectionThatHasFailedIsReplaced(t *testing.T) {
	garbled := sarama.NewMockWrapper(&sarama.ProduceResponse{}) // of another version
	b := newBroker(t, map[string]sarama.MockResponse{"ProduceRequest": sarama.NewMockSequence(garbled, sarama.NewMockProduceResponse(t))})
	c := open(t, newConfig(sarama.V2_0_0_0), b.Addr())
	require.NoError(t, c.Reach())
	_, err := c.Produce(request(1, 0))
	require.ErrorContains(t, err, b.Addr())
	response, err := c.Produce(request(1, 0))
	require.NoError(t, err)
	assert.Equal(t, []core.Result{{Answered: true}}, response.Results)
}

func TestQuestionGoesToAnotherBrokerIfOneIsStarting(t *testing.T) {
	starting := map[string]sarama.MockResponse{"MetadataRequest": sarama.NewMockMetadataResponse(t)}
	seed, other := newBroker(t, starting), newBroker(t, nil)
	c := open(t, newConfig(sarama.V2_0_0_0), seed.Addr())
	require.ErrorIs(t, c.Reach(), sarama.ErrBrokerNotAvailable)

	seed.answer(map[string]sarama.MockResponse{"MetadataRequest": sarama.NewMockMetadataResponse(t).SetBroker(other.Addr(), 1)})
	require.NoError(t, c.Reach())
	seed.answer(starting)
	for range 2 {
		topics, err := c.Metadata([]string{"t"}, false)
		require.NoError(t, err)
		assert.Equal(t, []int32{1}, topics["t"].Leaders)
	}
	assert.Len(t, seed.History(), 3, "the one that has answered is asked first")
}

func TestBrokerThatHasJustFailedIsAskedLast(t *testing.T) {
	c := &client{seeds: []string{"a", "b", "c", "a"}}
	for range 100 {
		all := c.addresses("b")
		require.ElementsMatch(t, []string{"a", "b", "c"}, all)
		require.Equal(t, "b", all[2])
	}
}

func TestProducerIDIsANewOneOrTheBrokersRefusal(t *testing.T) {
	b := newBroker(t, map[string]sarama.MockResponse{"InitProducerIDRequest": sarama.NewMockSequence(
		&sarama.InitProducerIDResponse{Err: sarama.ErrClusterAuthorizationFailed}, &sarama.InitProducerIDResponse{ProducerID: 7, ProducerEpoch: 2},
	)})
	c := open(t, newConfig(sarama.V2_0_0_0), b.Addr())
	_, err := c.ProducerID()
	require.ErrorIs(t, err, sarama.ErrClusterAuthorizationFailed)
	producer, err := c.ProducerID()
	require.NoError(t, err)
	assert.Equal(t, batch.Producer{ID: 7, Epoch: 2}, producer)
}

func TestConfigsAreShownOrRefusedForEachTopic(t *testing.T) {
	b := newBroker(t, map[string]sarama.MockResponse{"DescribeConfigsRequest": sarama.NewMockWrapper(&sarama.DescribeConfigsResponse{
		Version: 1, Resources: []*sarama.ResourceResponse{
			{Name: "open", Configs: []*sarama.ConfigEntry{{Name: "cleanup.policy", Value: "compact"}}}, {Name: "closed", ErrorCode: 29},
		},
	})})
	got, err := open(t, newConfig(sarama.V2_0_0_0), b.Addr()).Configs([]string{"open", "closed"}, []string{"cleanup.policy"})
	require.NoError(t, err)
	assert.Equal(t, map[string]transport.Configs{
		"open":   {Values: map[string]string{"cleanup.policy": "compact"}},
		"closed": {Values: map[string]string{}, Err: sarama.ErrTopicAuthorizationFailed},
	}, got)
}

func TestEachCodecCompressesAtEachLevel(t *testing.T) {
	records := bytes.Repeat([]byte("a record "), 1000)
	for codec, reader := range map[sarama.CompressionCodec]func(*bytes.Buffer) (io.Reader, error){
		sarama.CompressionGZIP: func(b *bytes.Buffer) (io.Reader, error) { return gzip.NewReader(b) },
		sarama.CompressionLZ4:  func(b *bytes.Buffer) (io.Reader, error) { return lz4.NewReader(b), nil },
		sarama.CompressionZSTD: func(b *bytes.Buffer) (io.Reader, error) { return zstd.NewReader(b, zstd.WithDecoderConcurrency(1)) },
		sarama.CompressionSnappy: func(b *bytes.Buffer) (io.Reader, error) {
			plain, err := xerial.Decode(b.Bytes())
			return bytes.NewReader(plain), err
		},
	} {
		for _, level := range []int{sarama.CompressionLevelDefault, 1} {
			c := &client{cfg: sarama.NewConfig()}
			c.cfg.Producer.Compression, c.cfg.Producer.CompressionLevel = codec, level
			for range 2 { // the second with a used encoder
				compressed, err := c.compress(records)
				require.NoError(t, err)
				assert.Less(t, len(compressed), len(records)/10)
				r, err := reader(bytes.NewBuffer(compressed))
				require.NoError(t, err)
				plain, err := io.ReadAll(r)
				require.NoError(t, err)
				assert.Equal(t, records, plain, codec)
			}
		}
	}
}

func TestConfigThatNoSenderCanHonourIsRefused(t *testing.T) {
	env := transport.Env{DeliveryTimeout: time.Minute}
	for want, change := range map[string]func(*sarama.Config){
		"Transaction.ID":   func(cfg *sarama.Config) { cfg.Producer.Transaction.ID = "a" },
		"Flush.Frequency":  func(cfg *sarama.Config) { cfg.Producer.Flush.Frequency = time.Minute },
		"Proxy.Dialer":     func(cfg *sarama.Config) { cfg.Net.Proxy.Enable = true },
		"sarama's codecs":  func(cfg *sarama.Config) { cfg.Producer.Compression = sarama.CompressionZSTD + 1 },
		"none of sarama's": func(cfg *sarama.Config) { cfg.Producer.Compression = -1 },
		"0.11 or later":    func(cfg *sarama.Config) { cfg.Version = sarama.V0_10_2_0 },
	} {
		cfg := sarama.NewConfig()
		change(cfg)
		_, err := Open[struct{}](nil, cfg, env)
		assert.ErrorContains(t, err, want)
	}
}

func TestBrokerGivesUpOnReplicasBeforeTheClientGivesUpOnIt(t *testing.T) {
	for _, test := range []struct{ read, produce, wantRead, wantProduce time.Duration }{
		{0, 0, 8 * time.Second, 6 * time.Second},
		{0, 8 * time.Second, 8 * time.Second, 6 * time.Second},
		{time.Minute, 0, time.Minute, 10 * time.Second},
	} {
		theirs := sarama.NewConfig()
		theirs.Net.ReadTimeout, theirs.Producer.Timeout = cmp.Or(test.read, theirs.Net.ReadTimeout), cmp.Or(test.produce, theirs.Producer.Timeout)
		theirs.Producer.Compression, theirs.Net.SASL.Mechanism, theirs.Net.SASL.Version = sarama.CompressionZSTD, sarama.SASLTypeOAuth, sarama.SASLHandshakeV0
		cfg, err := adjust(theirs, transport.Env{DeliveryTimeout: 64 * time.Second})
		require.NoError(t, err)
		assert.Equal(t, []time.Duration{test.wantRead, test.wantProduce}, []time.Duration{cfg.Net.ReadTimeout, cfg.Producer.Timeout})
		assert.Equal(t, sarama.SASLHandshakeV1, cfg.Net.SASL.Version)
	}
}

func TestRecordMustFitIntoSaramasLargestRequest(t *testing.T) {
	cfg := sarama.NewConfig()
	l := limits(cfg, transport.Env{})
	assert.Equal(t, cfg.Producer.MaxMessageBytes, l.RecordBytes)
	assert.False(t, l.Compresses)

	cfg.Producer.MaxMessageBytes = int(sarama.MaxRequestSize)
	l = limits(cfg, transport.Env{})
	assert.Less(t, l.RecordBytes, int(sarama.MaxRequestSize))
	assert.Equal(t, "sarama.MaxRequestSize", l.LimitName)
}

func TestSeedThatIsStartingDoesNotFailTheDial(t *testing.T) {
	starting, ready := newBroker(t, map[string]sarama.MockResponse{"MetadataRequest": sarama.NewMockMetadataResponse(t)}), newBroker(t, nil)
	for range 20 { // they are asked in a random order
		require.NoError(t, open(t, newConfig(sarama.V2_0_0_0), starting.Addr(), ready.Addr()).Reach())
	}
}

// recording is a connection that keeps what is written to it.
type recording struct {
	net.Conn
	written []byte
}

func (r *recording) Write(p []byte) (int, error) {
	r.written = append(r.written, p...)
	return len(p), nil
}

func TestOnlyAProduceRequestWithoutTopicsIsFilledIn(t *testing.T) {
	for name, request := range map[string]string{
		"another request": "size\x00\x03 ends in \x00\x00\x00\x00",
		"with a topic":    "size\x00\x00 ends otherwise",
		"an empty token":  "\x00\x00\x00\x00",
	} {
		conn := &recording{}
		_, err := filling{Conn: conn}.Write([]byte(request))
		require.NoError(t, err)
		assert.Equal(t, request, string(conn.written), name)
	}
}
