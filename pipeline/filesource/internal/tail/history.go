package tail

import (
	"encoding/binary"
	"hash/fnv"
	"os"
	"slices"
)

// history is the rotated files that need no reading: they have been finished, or
// came before the stream's start. A file that changes drops out of it. It lets a
// Reader send every file that is in doubt, and yet come to an end.
type history []os.FileInfo

func (h history) has(info os.FileInfo) bool {
	return slices.ContainsFunc(h, func(known os.FileInfo) bool {
		return info.Size() == known.Size() && info.ModTime().Equal(known.ModTime()) && os.SameFile(info, known)
	})
}

// digest is what a position keeps of h. It depends on neither names nor order.
func (h history) digest() (sum uint32) {
	for _, info := range h {
		sum += digestOf(info)
	}
	return sum
}

func digestOf(info os.FileInfo) uint32 {
	if info.Size() == 0 {
		return 0
	}
	hash := fnv.New32a()
	_ = binary.Write(hash, binary.BigEndian, []int64{info.Size(), info.ModTime().UnixNano()}) // a hash takes every write
	return hash.Sum32()
}

// recall finds the history that has this digest among the oldest siblings other
// than current. It is empty if one of its files has changed or gone.
func recall(siblings []sibling, current *file, digest uint32) history {
	var h history
	var sum uint32
	for _, s := range slices.SortedStableFunc(slices.Values(siblings), byModTime) {
		if sum != digest && !current.is(s.info) {
			h, sum = append(h, s.info), sum+digestOf(s.info)
		}
	}
	if sum != digest {
		return nil
	}
	return h
}

// historyBefore is the history of the live file, given its siblings from before it was opened.
func historyBefore(live *file, siblings []sibling) history {
	linked := indexOf(siblings, live.info) >= 0 // a link may point at any of them, not just the newest
	var h history
	for _, s := range siblings {
		if !linked || s.info.ModTime().Before(live.info.ModTime()) {
			h = append(h, s.info)
		}
	}
	return h
}
