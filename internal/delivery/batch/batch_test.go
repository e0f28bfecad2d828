package batch

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

type plain struct {
	key, value []byte
	headers    []Header
	timestamp  int64
}

func decode(b *Records) (all []plain) {
	for _, r := range b.All() {
		p := plain{timestamp: r.Timestamp}
		var headers []byte
		p.key, p.value, headers = r.Fields()
		for key, value := range Headers(headers) {
			p.headers = append(p.headers, Header{string(key), value})
		}
		all = append(all, p)
	}
	return all
}

// That brokers and other clients read the same is shown in e2e/kafka.
func TestRecordsComeBackAsTheyWentInAlsoFromACopy(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	field := func() []byte {
		if rng.IntN(5) == 0 {
			return nil
		}
		return bytes.Repeat([]byte{byte(rng.Int())}, []int{0, 1, 63, 64, 200, 8191, 8192}[rng.IntN(7)])
	}
	for range 200 {
		var b, copied Records
		want := make([]plain, 1+rng.IntN(150))
		for i := range want {
			p := plain{key: field(), value: field(), timestamp: rng.Int64N(1 << (1 + rng.IntN(43)))}
			for range rng.IntN(3) {
				p.headers = append(p.headers, Header{string(field()), field()})
			}
			body, before := Body(p.key, p.value, p.headers), b.Size()
			Append(&b, p.key, p.value, p.headers, p.timestamp, body)
			require.LessOrEqual(t, b.Size()-before, body+MaxFraming)
			if want[i] = p; i == 0 {
				require.Equal(t, Alone(body), b.Size())
			}
		}
		require.Equal(t, want, decode(&b))
		for i, r := range b.All() {
			if i >= len(want)/2 {
				copied.Copy(r)
			}
		}
		b.Free()
		require.Equal(t, want[len(want)/2:], decode(&copied))

		whole := copied.Encode(Producer{ID: 7}, 0, nil)
		require.EqualValues(t, len(whole)-12, binary.BigEndian.Uint32(whole[8:]))
		require.Equal(t, crc32.Checksum(whole[21:], castagnoli), binary.BigEndian.Uint32(whole[17:]))
	}
}

// header is that of a record batch, as Kafka's protocol has it. A client's type would reach users' go.sum.
type header struct {
	FirstOffset                              int64
	Length, PartitionLeaderEpoch             int32
	Magic                                    int8
	CRC                                      uint32
	Attributes                               int16
	LastOffsetDelta                          int32
	FirstTimestamp, MaxTimestamp, ProducerID int64
	ProducerEpoch                            int16
	FirstSequence, NumRecords                int32
}

func TestHeaderHasWhatABrokerMatchesDuplicatesAndOffsetsBy(t *testing.T) {
	var b Records
	for _, timestamp := range []int64{20, 30, 10} {
		Append[Header](&b, nil, []byte("v"), nil, timestamp, Body[Header](nil, []byte("v"), nil))
	}
	for codec, records := range [][]byte{b.Bytes(), []byte("compressed")} {
		var got header
		whole := b.Encode(Producer{ID: 7, Epoch: 8, Sequence: 9}, int8(codec), records)
		n, err := binary.Decode(whole, binary.BigEndian, &got)
		require.NoError(t, err)
		require.Equal(t, header{
			Length: int32(HeaderSize - 12 + len(records)), PartitionLeaderEpoch: -1, Magic: 2, CRC: got.CRC, Attributes: int16(codec),
			LastOffsetDelta: 2, FirstTimestamp: 20, MaxTimestamp: 30, ProducerID: 7, ProducerEpoch: 8, FirstSequence: 9, NumRecords: 3,
		}, got)
		require.Equal(t, records, whole[n:])
	}
}

func TestRoomIsWhatABatchCanTakeWithoutGrowing(t *testing.T) {
	var b Records
	b.Grow(1024)
	require.Equal(t, 1024-HeaderSize, b.Room())
}
