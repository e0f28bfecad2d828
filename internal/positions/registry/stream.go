package registry

// The limits on what a stream stores.
const (
	MaxIDBytes       = 128
	MaxPositionBytes = 1 << 20
	MaxIdentityBytes = 64 << 10
)

// Stream is checkpoint.Stream; the two convert to each other.
type Stream struct {
	ID, Kind, Source, Destination string
}

// CheckID refuses, with the rule, an id that breaks it.
func CheckID(id string) error { return failure("stream "+quoteID(id), checkID(id)) }

// CheckPosition refuses, with the rule, a position that is too long.
func CheckPosition(position string) error { return failure("check position", checkPosition(position)) }

// CheckStream refuses what Acquire would, without asking a store.
func CheckStream(s Stream) error { return failure("stream "+quoteID(s.ID), s.checkWhole()) }

// ValidID reports whether id matches [a-z][a-z0-9_]* and is short enough.
func ValidID(id string) bool {
	for i := range len(id) {
		c := id[i]
		letter := 'a' <= c && c <= 'z'
		follower := '0' <= c && c <= '9' || c == '_'
		if !letter && (i == 0 || !follower) {
			return false
		}
	}
	return id != "" && len(id) <= MaxIDBytes
}

func checkID(id string) error {
	if !ValidID(id) {
		return invalidf("id: it must match [a-z][a-z0-9_]* and be at most %d bytes", MaxIDBytes)
	}
	return nil
}

func checkPosition(position string) error {
	if len(position) > MaxPositionBytes {
		return invalidf("position: it has %d bytes, and may have at most %d (1 MiB)", len(position), MaxPositionBytes)
	}
	return nil
}

// checkWhole is check for a stream that is added or opened. Without its identities,
// another job that reused the id would resume from this one's position.
func (s Stream) checkWhole() error {
	if err := s.check(); err != nil {
		return err
	}
	if s.Source == "" || s.Destination == "" {
		return invalidf("stream: name its source's identity and its destination, so that no other job can take its position")
	}
	return nil
}

func (s Stream) check() error {
	if n := max(len(s.Kind), len(s.Source), len(s.Destination)); n > MaxIdentityBytes {
		return invalidf("identity of %d bytes: kind, source and destination may each have at most %d (64 KiB)", n, MaxIdentityBytes)
	}
	return checkID(s.ID)
}
