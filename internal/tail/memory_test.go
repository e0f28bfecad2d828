package tail

import (
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/pawl/pawl/internal/tail/lines"
	"github.com/pawl/pawl/internal/tail/unpack"
)

// memory stands in for the disk, so that a test can choose inodes, times and permissions.
//
// A file is written as "app.log.1 #7 @3 a b": its name, its inode, its time in seconds, and its lines. The line BANNER
// is longer than bannerBytes, and HEAD than headBytes. After the inode, ' says that it was given out anew. A name may
// start with - if the file is deleted, with ! if it is forbidden, and with ~ if it is cut short.
type memory map[*entry]memoryFile

type memoryFile struct {
	text string
	id   int64
	err  error // at its end
}

var longLines = strings.NewReplacer("BANNER", strings.Repeat("b", bannerBytes), "HEAD", strings.Repeat("h", headBytes))

func (m memory) add(spec string) *entry {
	words := strings.Fields(longLines.Replace(spec))
	f, content := named(strings.TrimLeft(words[0], "-!~")), memoryFile{err: io.EOF}
	inode, reused := strings.CutSuffix(words[1][1:], "'")
	f.Inode, _ = strconv.ParseInt(inode, 10, 64)
	seconds, _ := strconv.ParseFloat(words[2][1:], 64)
	for _, line := range words[3:] {
		content.text += line + "\n"
	}
	if f.Modified, f.Size, content.id = instant(seconds*1e9), int64(len(content.text)), f.Inode; reused {
		content.id += 100
	}
	if f.isPacked() {
		f.Size = f.Size/2 + 1
	}
	switch {
	case spec[0] == '-':
		f.nameless, f.live = true, false
	case spec[0] == '~':
		content.err = unpack.ErrDamaged
	case spec[0] == '!':
		content.text, content.err = "", fs.ErrPermission
	case strings.HasSuffix(f.path, ".xz"):
		content.text, content.err = "", lines.ErrUnreadable
	}
	m[f] = content
	return f
}

func (m memory) id(f *entry) int64 { return m[f].id }

func (m memory) starts(f *entry) (starts []digest, _ error) {
	var d digest
	for line := range strings.Lines(m[f].text) {
		_, _ = d.Write([]byte(line))
		if starts = append(starts, d); len(starts) == 2 {
			return starts, errMore
		}
	}
	return starts, m[f].err
}

func (m memory) prefix(f *entry, size int64) (d digest, err error) {
	text := m[f].text
	if _, _ = d.Write([]byte(text[:min(size, int64(len(text)))])); d.Size < size {
		return d, m[f].err
	}
	return d, nil
}

// addRow gives t the row of a file as it once was. The first word is its state: seen, sent, done or out, for left out.
// With a ? it has no ID, as in an old position. The lines behind a | were seen and not sent.
func (m memory) addRow(t *table, spec string) {
	state, spec, _ := strings.Cut(spec, " ")
	f := m.add(strings.Replace(spec, "|", "", 1))
	r := &row{Number: unnumbered, Unread: f.Size, Live: f.live, WasLive: true, stamp: f.stamp, ID: m.id(f)}
	if state, _, old := strings.Cut(state, "?"); state == "seen" {
		if r.Starts, _ = m.starts(f); len(r.Starts) > 0 {
			r.Known = r.Starts[len(r.Starts)-1]
		}
	} else if state == "out" {
		r.finish(head(m, f), true)
	} else {
		spec, _, _ = strings.Cut(spec, "|")
		var d digest
		for line := range strings.Lines(m[m.add(spec)].text) {
			_, _ = d.Write([]byte(line))
			t.advance(r, lines.Place{Line: r.Line + 1, Offset: d.Size, Sum: uint32(d.Sum)})
		}
		if r.Unread -= d.Size; state == "done" {
			r.finish(d, false)
		}
		if old {
			r.ID = 0
		}
	}
	t.rows = append(t.rows, r)
}

// matchCase has the rows of a table, the files that are there now, and from which line each is sent afterwards.
type matchCase struct{ rows, files, want string }

func (c matchCase) match(change func(*table)) (*table, string) {
	m, before, files := memory{}, &table{Folders: 1}, listing{folders: 1}
	for spec := range strings.SplitSeq(c.rows, ", ") {
		if spec != "" {
			m.addRow(before, spec)
		}
	}
	for spec := range strings.SplitSeq(c.files, ", ") {
		if f := m.add(spec); f.nameless {
			files.nameless = append(files.nameless, f)
		} else if files.named = append(files.named, f); f.live {
			files.live = f
		}
	}
	if change != nil {
		change(before)
	}
	after, notices := planner{before, &Config{Path: "app.log"}, now}.match(files, m)
	var told []string
	for _, r := range after.rows {
		told = append(told, describe(m, r))
	}
	for _, n := range notices {
		told = append(told, map[string]string{noticeLate: "late", noticeTruncated: "truncated", noticeCutShort: "cut short", noticeVague: "vague"}[n.text])
	}
	return after, strings.Join(slices.Concat(told, slices.Repeat([]string{"a copy"}, len(after.Copies))), ", ")
}

func describe(m memory, r *row) string {
	switch {
	case r.file == nil:
		return "missing"
	case r.LeftOut:
		return r.file.path + " out"
	case r.finished:
		return r.file.path + " done"
	case r.file.nameless:
		return "deleted"
	}
	return fmt.Sprint(r.file.path, " ", 1+strings.Count(m[r.file].text[:r.sent()], "\n"))
}

func checkMatches(t *testing.T, change func(*table), cases map[string]matchCase) {
	t.Helper()
	for name, test := range cases {
		_, got := test.match(change)
		assert.Equal(t, test.want, got, name)
	}
}

func seconds(n int) instant { return instant(n) * instant(time.Second) }
