package connect

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// security is the TLS and SASL settings, as the flags and the files had them at one time.
type security struct {
	tls  *tls.Config  // nil for plain text
	sasl *credentials // nil for none
}

// secretFiles reads the files that hold settings, passwords, tokens and certificates.
type secretFiles struct {
	flags    *Flags
	contents map[string][]byte // by path, as last read
	changes  int               // how often a file was found to have changed
}

func newSecretFiles(f *Flags) *secretFiles {
	return &secretFiles{flags: f, contents: map[string][]byte{}}
}

// read returns a file's content. Only a regular file is read more than once, since a pipe
// would be empty or block. A file that has gone keeps its last content.
func (s *secretFiles) read(path string) ([]byte, error) {
	before, seen := s.contents[path]
	if info, err := os.Stat(path); seen && (err != nil || !info.Mode().IsRegular()) {
		return before, nil //nolint:nilerr // a rotation may remove the file for a moment
	}
	content, err := readSmallFile(path)
	if err != nil {
		return nil, err
	}
	if seen && !bytes.Equal(before, content) {
		s.changes++
	}
	s.contents[path] = content
	return content, nil
}

// maxFileBytes is many times the size of a system's bundle of authorities.
const maxFileBytes = 4 << 20

// readSmallFile names path in an error only if there is such a file. What was given in its place
// may be the secret itself.
func readSmallFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if _, absent := os.Lstat(path); err != nil && absent != nil {
		if isPEM([]byte(path)) {
			return nil, errors.New("PEM text was given in place of a file's path; save it in a file")
		}
		return nil, fmt.Errorf("cannot open the file (its path is not shown, in case a secret was given in its place): %w", errors.Unwrap(err))
	}
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if len(content) > maxFileBytes {
		return nil, fmt.Errorf("%s has more than %d MiB, so it cannot be the right file", path, maxFileBytes>>20)
	}
	return content, err
}

func (s *secretFiles) readText(path string) (string, error) {
	content, err := s.read(path)
	if err == nil {
		content, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), content)
	}
	return string(content), err
}

func (s *secretFiles) readSecurity(p *clientProperties) (settings security, err error) {
	protocol := strings.ToUpper(p.get("security.protocol"))
	if !slices.Contains([]string{"", "PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"}, protocol) {
		return security{}, p.errorf("security.protocol must be PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL")
	}
	f := s.flags
	if f.wantsTLS() || strings.HasSuffix(protocol, "SSL") && !f.changed(f.prefix+"tls") {
		settings.tls, err = s.readTLS(f, p)
	}
	if err == nil && (f.wantsSASL() || strings.HasPrefix(protocol, "SASL")) {
		settings.sasl, err = s.readCredentials(p)
	}
	return settings, err
}

// rotationWindow is how long after a change of the files a refusal may still be the answer to
// their old content. The streams of a process do not all fail at the same instant.
const rotationWindow = 30 * time.Second

// currentSecurity reads the files again. If they are not valid, as in the middle of a rotation,
// it returns the last settings that were.
func (c *Cluster) currentSecurity() security {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.files == nil {
		return c.security
	}
	changes := c.files.changes
	p, err := c.files.readProperties()
	var next security
	if err == nil {
		next, err = c.files.readSecurity(p)
	}
	if err == nil && ((next.tls == nil) != (c.security.tls == nil) || next.sasl.mechanismName() != c.security.sasl.mechanismName()) {
		err = errors.New("another protocol or SASL mechanism needs a restart of the process")
	}
	if err == nil {
		c.security = next
	} else if c.logger != nil && c.files.changes != changes {
		c.logger.Warn("the connection's files have changed and cannot be used; keeping the earlier settings", "error", err.Error())
	}
	return c.security
}

// JustRotated reports whether a refused login or certificate may be due to settings that have
// since been replaced. sarama keeps a PLAIN password for a client's life, and any other file may
// have changed a moment after the connection read it, so a new attempt may succeed.
func (c *Cluster) JustRotated() bool {
	c.currentSecurity()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.files != nil && c.files.changes != c.changesSeen {
		c.changesSeen, c.rotatedAt = c.files.changes, time.Now()
	}
	return time.Since(c.rotatedAt) < rotationWindow
}
