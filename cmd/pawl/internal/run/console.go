package run

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/pawl/pawl/cmd/pawl/internal/logs"
	"github.com/pawl/pawl/internal/tail"
	"github.com/pawl/pawl/internal/wait"
	"github.com/pawl/pawl/pipeline"
)

const (
	progressInterval = 250 * time.Millisecond
	eraseLine        = "\r\x1b[K"
)

// console puts logs on standard error. If that is a terminal, its last line shows progress.
type console struct {
	logger   *slog.Logger
	terminal *os.File // nil if standard error is not one

	mu       sync.Mutex // guards the rest
	err      io.Writer
	progress bool // a progress line is on the screen
}

func newConsole(cmd *cobra.Command) *console {
	c := &console{err: cmd.ErrOrStderr()}
	if file, ok := c.err.(*os.File); ok && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb" && !logs.IsJSON(cmd) {
		c.terminal = file
	}
	c.logger = logs.New(cmd, c)
	return c
}

// Write takes a log line.
func (c *console) Write(p []byte) (int, error) { return len(p), c.replaceProgress(string(p), false) }

func (c *console) replaceProgress(text string, isProgress bool) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.progress {
		text = eraseLine + text
	}
	c.progress = isProgress
	_, err := io.WriteString(c.err, text)
	return err
}

// showProgress keeps the progress line up to date until stop is called.
func (c *console) showProgress(p *pipeline.Pipeline) (stop func()) {
	return inBackground(func(ctx context.Context) {
		for began := time.Now(); c.terminal != nil && wait.Sleep(ctx, progressInterval); {
			line := progressLine(combined(p.Status()), time.Since(began))
			// A line that wraps cannot be erased.
			if width, _, err := term.GetSize(int(c.terminal.Fd())); err == nil && width > 0 && len(line) >= width {
				line = line[:width-1]
			}
			_ = c.replaceProgress(line, true)
		}
		_ = c.replaceProgress("", false)
	})
}

// combined adds up several streams for the progress line.
func combined(streams []pipeline.Status) pipeline.Status {
	if len(streams) == 1 {
		return streams[0]
	}
	all := pipeline.Status{Stream: CountOf(int64(len(streams)), "stream"), State: pipeline.StateRunning}
	for _, s := range streams {
		all.Sender.Acknowledged += s.Sender.Acknowledged
		all.Sender.PendingRecords += s.Sender.PendingRecords
		all.Sender.OldestPendingAge = max(all.Sender.OldestPendingAge, s.Sender.OldestPendingAge)
	}
	return all
}

func progressLine(status pipeline.Status, elapsed time.Duration) string {
	sent := status.Sender
	line := fmt.Sprintf("%s %s: %d acknowledged (%.0f/s), %d pending",
		status.Stream, status.State, sent.Acknowledged, float64(sent.Acknowledged)/elapsed.Seconds(), sent.PendingRecords)
	if sent.OldestPendingAge > time.Second {
		line += fmt.Sprintf(", the oldest for %v", sent.OldestPendingAge.Round(time.Second))
	}
	source := status.Source
	if n := len(source.OutOfSync); n > 0 {
		line += fmt.Sprintf(", %s OUT OF SYNC", CountOf(int64(n), "table"))
	}
	if source.SnapshotTablesLeft > 0 {
		line += fmt.Sprintf(", snapshot: %s, %s left", CountOf(source.SnapshotRows, "row"), CountOf(int64(source.SnapshotTablesLeft), "table"))
	}
	if source.LagBytes > 0 {
		line += ", lag " + describeBytes(source.LagBytes)
	}
	if source.Lag >= time.Second {
		line += fmt.Sprintf(", %v behind", source.Lag.Round(time.Second))
	}
	if source.RetainedBytes > 0 {
		line += ", the source retains " + describeBytes(source.RetainedBytes)
	}
	if source.Waiting != "" {
		line += ", waiting: " + source.Waiting
	}
	return line
}

func describeBytes(n int64) string {
	if n < 1<<20 {
		return fmt.Sprintf("%d KiB", (n+1023)>>10)
	}
	return fmt.Sprintf("%d MiB", n>>20)
}

// summarize prints the line that tells how a stream ended.
func (r *Run) summarize(status pipeline.Status, topic string, elapsed time.Duration) {
	sent := status.Sender
	var parts []string
	if status.DeadLetters > 0 {
		parts = append(parts, CountOf(status.DeadLetters, "dead letter"))
	}
	parts = append(parts, fmt.Sprintf("%s acknowledged by topic %s in %v", CountOf(sent.Acknowledged, "record"), topic, elapsed.Round(time.Millisecond)))
	// A stream that has recovered has sent its unconfirmed records again.
	recovered := status.State == pipeline.StateFinished || status.State == pipeline.StateStopped && !status.Failing
	if n := sent.Accepted - sent.Acknowledged - sent.SetAside; n > 0 && !recovered {
		parts = append(parts, fmt.Sprintf("%d unconfirmed", n))
	}
	if n := len(status.Source.OutOfSync); n > 0 {
		parts = append(parts, CountOf(int64(n), "table")+" out of sync")
	}
	if status.Restarts > 0 {
		parts = append(parts, CountOf(status.Restarts, "restart"))
	}
	if status.Position != "" && !status.UpdatedAt.IsZero() {
		parts = append(parts, fmt.Sprintf("checkpoint %.120s", ShortPosition(status.Position)))
	}
	fmt.Fprintf(r.Out, "%s %s: %s\n", status.Stream, status.State, strings.Join(parts, ", "))
}

// ShortPosition leaves out the notes on rotated files that make a file's position long.
func ShortPosition(position string) string {
	if short, err := tail.ShortPosition(position); err == nil && position != "" {
		return short
	}
	return position
}

// CountOf returns, for example, "1 record" or "2 records".
func CountOf[N int64 | uint64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
