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
