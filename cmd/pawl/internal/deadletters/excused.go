package deadletters

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/pawl/pawl/pipeline/deadletter"
)

// ReadExcused passes fn the letters in the file that a verification's --dead-letter names, if any.
func ReadExcused(path string, fn func(deadletter.Letter)) error {
	if path == "" {
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return fmt.Errorf("--dead-letter: %w", err)
	}
	defer file.Close()
	// A damaged line ends a read, and the next one goes on behind it, from the same buffer. The
	// damaged line's record then counts as missing.
	for lines := bufio.NewReader(file); ; {
		if _, err := lines.Peek(1); errors.Is(err, io.EOF) {
			return nil
		}
		for letter, err := range deadletter.Read(lines) {
			if _, unreadable := errors.AsType[*fs.PathError](err); unreadable {
				return fmt.Errorf("--dead-letter: %w", err)
			} else if err == nil {
				fn(letter)
			}
		}
	}
}
