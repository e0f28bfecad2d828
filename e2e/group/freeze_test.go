//go:build e2e && unix

package group

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/pawl/pawl/internal/testsupport/pawltest"
)

func TestFrozenMirrorWritesNothingWhenItWakes(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	t.Cleanup(cancel)
	pawl := pawltest.Build(ctx, t)
	for _, engine := range []string{"sarama", "franz"} {
		t.Run(engine, func(t *testing.T) {
			w := &world{T: t}
			w.boot()
			start := func() *pawltest.Process {
				return pawl.Start(nil, "mirror", "--brokers", w.addrs[0], "--from-topic", input, "--topic", output,
					"--group", groupID, "--session-timeout", "3s", "--engine", engine)
			}
			stall := w.stall(output)
			w.write(10)
			frozen := start()
			pawl.Until("it held records", func() bool { return stall.Hits() > 0 })
			frozen.Freeze()

			next := start()
			pawl.Until("the next owner had joined", func() bool { return strings.Contains(next.Output(), "joined the group") })
			stall.Remove()
			pawl.Until("the next owner had copied all", func() bool { return w.committed() == all(10) })
			next.Stop()
			w.foundAfterAFence(output, values(0, 10))
			before := w.found(output)

			frozen.Thaw()
			pawl.Until("it had joined again", func() bool { return strings.Count(frozen.Output(), "joined the group") > 1 })
			frozen.Stop()
			assert.Contains(t, frozen.Output(), "partitions_lost")
			assert.Equal(t, before, w.found(output))
		})
	}
}
