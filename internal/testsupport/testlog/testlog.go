// Package testlog collects a logger's lines for a test to read.
package testlog

import (
	"log/slog"
	"strings"
	"sync"
)

// Log is safe for concurrent use. Its zero value is ready.
type Log struct {
	mu    sync.Mutex
	lines []string
}

// Logger returns a logger that writes text lines to l, from the level Info up.
func (l *Log) Logger() *slog.Logger { return slog.New(slog.NewTextHandler(l, nil)) }

// Write takes one line.
func (l *Log) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lines = append(l.lines, string(p))
	return len(p), nil
}

// With returns the lines that contain text.
func (l *Log) With(text string) []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	var found []string
	for _, line := range l.lines {
		if strings.Contains(line, text) {
			found = append(found, line)
		}
	}
	return found
}
