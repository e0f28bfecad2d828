// Package unpack reads through gzip and zstd, which it tells by their first bytes.
package unpack

import (
	"archive/zip"
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

const (
	gzipMagic = "\x1f\x8b"
	zstdMagic = "\x28\xb5\x2f\xfd"
	// pzstd starts its files with a frame that decoders skip.
	zstdSkipMagic = "\x50\x2a\x4d\x18"

	// MagicBytes is how much of its start tells whether a file is compressed.
	MagicBytes = 4
	// maxWindow is the most memory that zstd's own command allows a file without being asked.
	maxWindow = 128 << 20
)

// ErrDamaged is behind the errors of compressed data that is corrupt or cut short.
var ErrDamaged = errors.New("the compressed data is damaged or incomplete")

// IsCompressed reports whether data that starts with head is gzip or zstd.
func IsCompressed(head []byte) bool { return bytes.HasPrefix(head, []byte(gzipMagic)) || isZstd(head) }

func isZstd(head []byte) bool {
	return bytes.HasPrefix(head, []byte(zstdMagic)) || bytes.HasPrefix(head, []byte(zstdSkipMagic))
}

// NewReader returns the content of r, compressed or not. It starts no goroutine, and
// reads nothing before its own first Read.
func NewReader(r io.Reader) io.Reader { return &reader{input: recorder{r: r}} }

// NewZipReader returns the content of the only file in a zip archive, as logback and log4j2 make of a rotated file.
func NewZipReader(r io.ReaderAt, size int64) io.Reader {
	archive, err := zip.NewReader(r, size)
	if err != nil || len(archive.File) != 1 {
		return &reader{err: cmp.Or(err, errors.New("a zip archive must hold one file"))}
	}
	content, err := archive.File[0].Open()
	return &reader{content: content, err: err}
}

type reader struct {
	input   recorder
	content io.Reader
	err     error
}

func (r *reader) Read(p []byte) (n int, err error) {
	if r.content == nil && r.err == nil {
		r.content, r.err = open(bufio.NewReaderSize(&r.input, 32<<10))
	}
	if r.err == nil {
		n, r.err = r.content.Read(p)
	}
	switch {
	case n > 0 || r.err == nil: // what came before the error counts
		return n, nil
	case r.input.err != nil:
		return 0, r.input.err
	case r.err == io.EOF: //nolint:errorlint // io.Reader returns it bare
		return 0, io.EOF
	}
	return 0, fmt.Errorf("%w: %v", ErrDamaged, r.err) //nolint:errorlint // an unexpected EOF here is no hang-up
}

func open(r *bufio.Reader) (io.Reader, error) {
	// A pipe may hold a short line and no more for a long time, so ask for no byte that is not needed.
	var head []byte
	for _, magic := range []string{gzipMagic, zstdMagic, zstdSkipMagic} {
		for len(head) < len(magic) && bytes.HasPrefix([]byte(magic), head) {
			more, err := r.Peek(len(head) + 1)
			if err != nil {
				return bytes.NewReader(more), nil //nolint:nilerr // the recorder has it
			}
			head = more
		}
	}
	switch {
	case isZstd(head):
		return zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
	case IsCompressed(head):
		return gzip.NewReader(r)
	}
	return r, nil
}

// recorder keeps the input's own failure, to tell it from the decoder's.
type recorder struct {
	r   io.Reader
	err error
}

func (r *recorder) Read(p []byte) (int, error) {
	n, err := r.r.Read(p)
	if err != nil && err != io.EOF { //nolint:errorlint // io.Reader returns it bare
		r.err = err
	}
	return n, err
}
