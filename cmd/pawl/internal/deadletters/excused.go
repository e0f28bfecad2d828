package deadletters

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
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
	// Each line is read alone, so that a damaged one hides no others. Its record then counts as missing.
	for lines := bufio.NewReader(file); ; {
		line, err := lines.ReadBytes('\n')
		for letter, err := range deadletter.Read(bytes.NewReader(line)) {
			if err == nil {
				fn(letter)
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("--dead-letter: %w", err)
		}
	}
}
