package lifecycle

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/internal/fault"
	"github.com/pawl/pawl/internal/positions/registry"
)

var (
	errDown   = fault.Unavailable("down", errors.New("it is down"))
	errFatal  = fault.Fatal("broken", errors.New("it is broken"))
	errFenced = fault.Fatal("fenced", registry.ErrFenced)
)

// story plays a machine's owner. It spells out actions by their names, as in "Dial" or "save(1)".
type story struct {
	*Machine
	t       *testing.T
	now     Time
	judging error // what the last Judge asked about
}

// newStory fills in a grace period of a second, and backoffs from 1 to 8 seconds without jitter.
func newStory(t *testing.T, cfg Config) *story {
	cfg.Grace, cfg.MinBackoff, cfg.MaxBackoff = time.Second, time.Second, 8*time.Second
	cfg.Jitter = func(time.Duration) time.Duration { return 0 }
	return &story{Machine: New(cfg), t: t, now: time.Hour}
}

// play feeds events, and returns the actions that follow the last.
func (s *story) play(events ...Event) string {
	var names []string
	for _, e := range events {
		names = nil
		for _, a := range s.Step(s.now, e) {
			name := strings.TrimPrefix(fmt.Sprintf("%T", a), "lifecycle.")
			switch a := a.(type) {
			case UseStore:
				if name = a.Op.String(); a.Op == OpSave {
					name += "(" + a.Position + ")"
				}
			case Confirm:
				name += "(" + a.Position + ")"
			case CommitDone:
				if a.Err != nil {
					name += "(error)"
				}
			case Judge:
				s.judging = a.Err
			}
			names = append(names, name)
		}
	}
	return strings.Join(names, " ")
}

func (s *story) expect(want string, events ...Event) {
	s.t.Helper()
	require.Equal(s.t, want, s.play(events...))
}

// expectIn checks that the machine asks to be woken after d, and what it does then.
func (s *story) expectIn(d time.Duration, want string) {
	s.t.Helper()
	require.Equal(s.t, d, s.Wake()-s.now)
	s.now += d
	s.expect(want, Tick{})
}

// windDown takes an attempt from the source's return to its disposal.
func (s *story) windDown(returned SourceReturned) string {
	return s.play(returned, Drained{}, SenderClosed{}, Disposed{})
}

// verdict answers the last Judge.
func (s *story) verdict(fatal bool) Judged {
	return Judged{Failure: fault.WithCode(pawl.CodeSourceFailed, s.judging), Fatal: fatal}
}

// crash has the source fail, in a way that a restart may cure.
func (s *story) crash() string {
	s.windDown(SourceReturned{Err: errDown})
	return s.play(s.verdict(false))
}

// at is the answer of a store that holds position.
func at(position string) StoreAnswered {
	return StoreAnswered{Entry: registry.Info{Position: position, Epoch: 1}}
}

// reads returns a story whose source has begun to read from the position "0".
func reads(t *testing.T, cfg Config) *story {
	t.Helper()
	s := newStory(t, cfg)
	if cfg.HasStore {
		s.expect("Read", Tick{}, Dialled{}, at("0"))
	} else {
		s.expect("Read", Tick{}, Dialled{})
	}
	return s
}
