// Package batch holds records in the encoding of Kafka's record batches (magic 2), so that a
// record is encoded once, when it is sent.
package batch

import (
	"encoding/binary"
	"hash/crc32"
	"iter"
	"math/bits"
	"sync"
)

const (
	// HeaderSize is what a batch takes beside its records.
	HeaderSize = 61
	// MaxFraming is the most that a record takes beside its Body: its length, its attributes and two deltas.
	MaxFraming = 5 + 1 + 10 + 5
)

// Header is the shape of a record's header in pawl and in franz-go.
type Header = struct {
	Key   string
	Value []byte
}

// Records is the records of one batch. The zero value is empty.
type Records struct {
	Count int
	// First is the timestamp of the first record and Max the highest, in milliseconds.
	First, Max int64

	buf []byte // HeaderSize bytes of room, and then the records
}

// Size is what the batch takes uncompressed.
func (b *Records) Size() int { return max(len(b.buf), HeaderSize) }

// Room is how much more the batch's memory holds.
func (b *Records) Room() int { return cap(b.buf) - len(b.buf) }

// Bytes returns the encoded records.
func (b *Records) Bytes() []byte { return b.buf[HeaderSize:] }

// Body returns what a record's key, value and headers take when encoded.
func Body[H ~Header](key, value []byte, headers []H) int {
	size := sized(len(key)) + sized(len(value)) + varintSize(int64(len(headers)))
	for i := range headers {
		size += sized(len(Header(headers[i]).Key)) + sized(len(Header(headers[i]).Value))
	}
	return size
}

// Alone is the size of a batch whose one record has this Body.
func Alone(body int) int { return HeaderSize + sized(3+body) }

// sized is the size of n bytes behind their length. Null takes as much as empty.
func sized(n int) int { return varintSize(int64(n)) + n }

func varintSize(n int64) int { return (bits.Len64(uint64(n<<1^n>>63)|1) + 6) / 7 } //nolint:gosec // zigzag

// Append adds a record. body is its [Body].
func Append[H ~Header](b *Records, key, value []byte, headers []H, timestamp int64, body int) {
	buf := binary.AppendVarint(appendBytes(appendBytes(b.begin(timestamp, body), key), value), int64(len(headers)))
	for i := range headers {
		name := Header(headers[i]).Key // field by field: copying a header that was just written stalls the processor
		buf = appendBytes(append(binary.AppendVarint(buf, int64(len(name))), name...), Header(headers[i]).Value)
	}
	b.buf = buf
}

// Copy adds a record of another batch.
func (b *Records) Copy(r Record) { b.buf = append(b.begin(r.Timestamp, len(r.body)), r.body...) }

// begin counts a record, and returns the buffer with its framing and room for its body.
func (b *Records) begin(timestamp int64, body int) []byte {
	if need := b.Size() + MaxFraming + body; need > cap(b.buf) {
		b.Grow(need)
	}
	if b.Count == 0 {
		b.First = timestamp
	}
	b.Max = max(b.Max, timestamp)
	delta, index := timestamp-b.First, int64(b.Count)
	b.Count++
	buf := append(binary.AppendVarint(b.buf, int64(1+varintSize(delta)+varintSize(index)+body)), 0)
	return binary.AppendVarint(binary.AppendVarint(buf, delta), index)
}

func appendBytes(buf, b []byte) []byte {
	if b == nil {
		return append(buf, 1) // -1
	}
	return append(binary.AppendVarint(buf, int64(len(b))), b...)
}

// Buffers of up to 1 MiB are recycled, in powers of two.
var pools [21]sync.Pool

// Grow makes room for a batch of size bytes.
func (b *Records) Grow(size int) {
	size = max(size, b.Size())
	var buf []byte
	if class := bits.Len(uint(size - 1)); class >= len(pools) { //nolint:gosec // a length
		buf = make([]byte, 0, size)
	} else if pooled, ok := pools[class].Get().(*[]byte); ok {
		buf = *pooled
	} else {
		buf = make([]byte, 0, 1<<class)
	}
	buf = buf[:b.Size()]
	copy(buf, b.buf)
	b.Free()
	b.buf = buf
}

// Free recycles the memory of a batch that nobody reads any more.
func (b *Records) Free() {
	if class := bits.Len(uint(cap(b.buf) - 1)); b.buf != nil && class < len(pools) { //nolint:gosec // a length
		pools[class].Put(new(b.buf))
	}
	b.buf = nil
}

// Record is one record of a batch, whose bytes it shares.
type Record struct {
	Timestamp int64
	body      []byte
}

// All yields the records with their indexes.
func (b *Records) All() iter.Seq2[int, Record] {
	return func(yield func(int, Record) bool) {
		for i, rest := 0, b.Bytes(); len(rest) > 0; i++ {
			var record []byte
			record, rest = cutBytes(rest)
			delta, record := cutVarint(record[1:])
			_, body := cutVarint(record)
			if !yield(i, Record{b.First + delta, body}) {
				return
			}
		}
	}
}

// Fields returns the record's key and value, and its headers for [Headers].
func (r Record) Fields() (key, value, headers []byte) {
	key, rest := cutBytes(r.body)
	value, rest = cutBytes(rest)
	_, headers = cutVarint(rest)
	return key, value, headers
}

// Headers yields the key and the value of each header.
func Headers(encoded []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		for rest := encoded; len(rest) > 0; {
			var key, value []byte
			key, rest = cutBytes(rest)
			if value, rest = cutBytes(rest); !yield(key, value) {
				return
			}
		}
	}
}

func cutVarint(b []byte) (int64, []byte) {
	v, n := binary.Varint(b)
	return v, b[n:]
}

func cutBytes(b []byte) (field, rest []byte) {
	n, rest := cutVarint(b)
	if n < 0 {
		return nil, rest
	}
	return rest[:n:n], rest[n:]
}

// Producer is what a broker matches duplicates by. Without idempotence, each field is -1.
type Producer struct {
	ID       int64
	Epoch    int16
	Sequence int32
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Encode returns the whole batch. With a codec, compressed stands for its Bytes. Otherwise the
// result is the batch's own memory.
//
//nolint:gosec // signed on the wire
func (b *Records) Encode(p Producer, codec int8, compressed []byte) []byte {
	const magic, crcAt, noLeaderEpoch = 2, 17, 1<<32 - 1
	whole, order := b.buf, binary.BigEndian
	if codec != 0 {
		whole = append(make([]byte, HeaderSize, HeaderSize+len(compressed)), compressed...)
	}
	h := order.AppendUint32(order.AppendUint64(whole[:0], 0), uint32(len(whole)-12))
	h = order.AppendUint32(append(order.AppendUint32(h, noLeaderEpoch), magic), 0)
	h = order.AppendUint32(order.AppendUint16(h, uint16(codec)), uint32(b.Count-1))
	h = order.AppendUint64(order.AppendUint64(h, uint64(b.First)), uint64(b.Max))
	h = order.AppendUint16(order.AppendUint64(h, uint64(p.ID)), uint16(p.Epoch))
	order.AppendUint32(order.AppendUint32(h, uint32(p.Sequence)), uint32(b.Count))
	order.PutUint32(whole[crcAt:], crc32.Checksum(whole[crcAt+4:], castagnoli))
	return whole
}
