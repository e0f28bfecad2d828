package pgsource

import (
	"errors"
	"slices"
	"strconv"
	"strings"
)

// idSet is a sorted set of object ids. Its text lists ranges, as in "7-9,12", since
// objects that are made together get consecutive ids.
type idSet []uint32

// maxIDs keeps a damaged range from taking all memory.
const maxIDs = 1 << 22

func (s idSet) has(id uint32) bool {
	_, found := slices.BinarySearch(s, id)
	return found
}

func (s idSet) with(id uint32) idSet {
	if i, found := slices.BinarySearch(s, id); !found {
		return slices.Insert(s, i, id)
	}
	return s
}

func (s idSet) MarshalText() (text []byte, _ error) {
	for i, id := range s {
		switch {
		case i == 0:
			text = strconv.AppendUint(text, uint64(id), 10)
		case s[i-1] != id-1:
			text = strconv.AppendUint(append(text, ','), uint64(id), 10)
		case i == len(s)-1 || s[i+1] != id+1:
			text = strconv.AppendUint(append(text, '-'), uint64(id), 10)
		}
	}
	return text, nil
}

func (s *idSet) UnmarshalText(text []byte) error {
	for span := range strings.SplitSeq(string(text), ",") {
		low, high, isRange := strings.Cut(span, "-")
		if !isRange {
			high = low
		}
		first, errFirst := strconv.ParseUint(low, 10, 32)
		last, errLast := strconv.ParseUint(high, 10, 32)
		if errFirst != nil || errLast != nil || last < first || len(*s) > 0 && uint32(first) <= (*s)[len(*s)-1] || last-first+uint64(len(*s)) > maxIDs {
			return errors.New("not a set of ids")
		}
		for id := first; id <= last; id++ {
			*s = append(*s, uint32(id))
		}
	}
	return nil
}
