// Package keyset brings together, key by key, a table's rows and a topic's records, however many
// there are. It keeps hashes and offsets, never a key or a value.
//
// Entries are spread over buckets by their key's hash. A bucket that fills a block writes it to a
// temporary file, and the buckets are then joined one at a time.
package keyset

import (
	"encoding/binary"
	"fmt"
	"hash/maphash"
	"math/bits"
	"os"
)

// Kind says what an entry stands for.
type Kind uint8

// The kinds of entry. The zero Kind stands for none.
const (
	Row     Kind = iota + 1 // a row of the table
	BadRow                  // a row that has no record in this format
	Live                    // a record that holds a row
	Deleted                 // a delete or a tombstone
	Newer                   // a record that was written while the table was read, or since
)

// Entry is a row or a record.
type Entry struct {
	Kind      Kind
	Sum       uint32 // of the row
	Partition int32
	Offset    int64
}

const (
	buckets    = 256
	entryBytes = 28
	blockBytes = 2048 * entryBytes
)

// Set holds entries. It belongs to one goroutine, and must be closed.
type Set struct {
	seeds   [2]maphash.Seed
	buckets [buckets]struct {
		tail   []byte
		blocks []int64 // where they are in file
	}
	file *os.File
	size int64
}

// New returns an empty set.
func New() *Set { return &Set{seeds: [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}} }

// Sum returns the checksum of a row, for an Entry.
func (s *Set) Sum(row []byte) uint32 { return uint32(maphash.Bytes(s.seeds[0], row)) }

// Add adds an entry. A key's records must be added in the order of their offsets.
func (s *Set) Add(key []byte, e Entry) (err error) {
	first, second := maphash.Bytes(s.seeds[0], key), maphash.Bytes(s.seeds[1], key)
	b, le := &s.buckets[second>>56], binary.LittleEndian
	b.tail = le.AppendUint32(le.AppendUint64(b.tail, first), uint32(second))
	b.tail = le.AppendUint32(le.AppendUint32(b.tail, e.Sum), uint32(e.Partition)<<8|uint32(e.Kind))
	if b.tail = le.AppendUint64(b.tail, uint64(e.Offset)); len(b.tail) < blockBytes {
		return nil
	}
	if s.file == nil {
		if s.file, err = os.CreateTemp("", "pawl-keys-"); err != nil {
			return fileError(err)
		}
		_ = os.Remove(s.file.Name()) // so that a crash leaves nothing; where an open file cannot go, Close removes it
	}
	_, err = s.file.Write(b.tail)
	b.tail, b.blocks, s.size = b.tail[:0], append(b.blocks, s.size), s.size+blockBytes
	return fileError(err)
}

func fileError(err error) error {
	if err != nil {
		return fmt.Errorf("comparing a large topic takes %d bytes of temporary disk for each row and record; set TMPDIR to a folder with room: %w", entryBytes, err)
	}
	return nil
}

// Join calls visit for each key, with its row and its latest record. A Newer record is the latest of any.
func (s *Set) Join(visit func(row, record Entry)) error {
	var pairs [][2]Entry
	index, block, le := map[[12]byte]int{}, make([]byte, blockBytes), binary.LittleEndian
	take := func(data []byte) {
		for ; len(data) > 0; data = data[entryBytes:] {
			i, found := index[[12]byte(data)]
			if !found {
				i, pairs = len(pairs), append(pairs, [2]Entry{})
				index[[12]byte(data)] = i
			}
			e := Entry{Kind: Kind(data[16]), Sum: le.Uint32(data[12:]), Partition: int32(le.Uint32(data[16:]) >> 8), Offset: int64(le.Uint64(data[20:]))}
			if e.Kind == Row || e.Kind == BadRow {
				pairs[i][0] = e
			} else if pairs[i][1].Kind != Newer {
				pairs[i][1] = e
			}
		}
	}
	for i := range s.buckets {
		for _, at := range s.buckets[i].blocks {
			if _, err := s.file.ReadAt(block, at); err != nil {
				return fileError(err)
			}
			take(block)
		}
		take(s.buckets[i].tail)
		for _, pair := range pairs {
			visit(pair[0], pair[1])
		}
		pairs = pairs[:0]
		clear(index)
	}
	return nil
}

// Close removes the temporary file, if there is one.
func (s *Set) Close() {
	if s.file != nil {
		_ = s.file.Close()           // nothing in it is needed
		_ = os.Remove(s.file.Name()) // it is usually gone
	}
}

// Offsets is a set of a topic's records. Neighbours share a word, so a dense one is small.
type Offsets map[[2]int64]uint64

// Add adds a record.
func (o Offsets) Add(partition int32, offset int64) {
	o[[2]int64{int64(partition), offset / 64}] |= 1 << (offset % 64)
}

// Has reports whether a record was added.
func (o Offsets) Has(partition int32, offset int64) bool {
	return o[[2]int64{int64(partition), offset / 64}]&(1<<(offset%64)) != 0
}

// Span returns, for each partition, a range that has all its records.
func (o Offsets) Span(partitions int) (from, to []int64) {
	from, to = make([]int64, partitions), make([]int64, partitions)
	for at, word := range o {
		p, first, end := at[0], at[1]*64+int64(bits.TrailingZeros64(word)), at[1]*64+int64(bits.Len64(word))
		if to[p] == 0 || first < from[p] {
			from[p] = first
		}
		to[p] = max(to[p], end)
	}
	return from, to
}

// Len returns the number of records.
func (o Offsets) Len() (n int64) {
	for _, word := range o {
		n += int64(bits.OnesCount64(word))
	}
	return n
}
