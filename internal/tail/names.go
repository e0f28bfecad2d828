package tail

import (
	"cmp"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Names say where to look for a log's rotated files, and in which order to read them. They never say which
// file is which.

// A suffix is what rotation adds to a name: .1, -20260131, .2026-01-31T10-00-00.000 or .old.
const (
	suffix     = `[._-]?(?:old(?:-\d+)?|\d[\d._:T-]*Z?)`
	year       = `(?:19|20)\d\d`
	month, day = `(?:0[1-9]|1[0-2])`, `(?:0[1-9]|[12]\d|3[01])`
)

var (
	suffixPattern  = regexp.MustCompile(`^` + suffix + `$`)
	afterExtension = regexp.MustCompile(`^(.+\.[A-Za-z]+)([._-].+)$`)
	counterPattern = regexp.MustCompile(`^\d{1,3}$`)
	// A date that sorts as it is written, and one that may not.
	sortedDate = regexp.MustCompile(`^` + year + `(?:` + month + day + `(?:\d\d){0,3}|[._-]` + month + `)(?:\D|$)`)
	otherDate  = regexp.MustCompile(`^` + day + `[._-]?` + day + `[._-]?` + year + `(?:\D|$)`)
	unixTime   = regexp.MustCompile(`^1\d{9}(?:\D|$)`)
	lastPart   = regexp.MustCompile(`\.\d{1,3}$`)
	digits     = regexp.MustCompile(`\d+`)
	// The kubelet and logrotate add .tmp, and logback a number before it. logrotate sets aside as .backup what a crash has left.
	temporary            = regexp.MustCompile(`(\.[A-Za-z]+)\d+\.tmp$|\.tmp$|-\d{10}\.backup$`)
	compressedExtensions = []string{".gz", ".zst", ".xz", ".bz2", ".lz4", ".zip"}
)

// name is what the name of a rotated file says.
type name struct {
	series  string // one scheme of rotation gives one series
	numbers []int
	dated   bool
	counted bool // its one number is short enough for a counter
	// ordinal says that the numbers surely give its place in the series: they are one digit, or
	// start with a year. Two digits may be an hour, a day or a month, which start again.
	ordinal bool
	// lookalike is for names that another log could have, as worker-2.log beside worker.log. Of those,
	// usual is for the ones that rotation gives far more often: worker.2.log and worker.log.gz.
	lookalike, usual bool
}

// plainName returns a name without what compressing adds to it. Of two files that have the same plain
// name, the one at the later stage is made of the other.
func plainName(name string) (plain string, stage int) {
	if strings.HasSuffix(name, ".tmp") || strings.HasSuffix(name, ".backup") {
		if plain = temporary.ReplaceAllString(name, "$1"); plain != name && plain != "" {
			name, stage = plain, 1
		}
	}
	if ext := filepath.Ext(name); ext != name && slices.Contains(compressedExtensions, ext) {
		return strings.TrimSuffix(name, ext), 2
	}
	return name, stage
}

// parseName reports whether rotation could have given a file called live the name candidate.
func parseName(live, candidate string) (n name, ok bool) {
	plain, _ := plainName(candidate)
	if plain == live {
		return name{lookalike: true, usual: true}, candidate != live
	}
	ext, inside := filepath.Ext(live), false // inside says that the suffix stands before the extension
	added, ok := strings.CutPrefix(plain, live)
	if part := lastPart.FindString(plain); !ok && part != "" && part != ext {
		// One of the parts of a day's file, as app-2026-01-31.log.2. Their numbers may run either way.
		n, ok = parseName(live, strings.TrimSuffix(plain, part))
		return name{series: n.series + " parts", dated: true}, ok && n.dated
	}
	if !ok {
		added, ok = strings.CutPrefix(plain, strings.TrimSuffix(live, ext))
		added, inside = strings.CutSuffix(added, ext)
		ok = ok && inside
	}
	if !ok || !suffixPattern.MatchString(added) {
		return name{}, false
	}
	text := strings.TrimLeft(added, "._-")
	separator := added[:len(added)-len(text)]
	for _, run := range digits.FindAllString(text, -1) {
		number, _ := strconv.Atoi(run) // saturates
		n.numbers = append(n.numbers, number)
	}
	sorted, old := sortedDate.MatchString(text), text[0] == 'o'
	n.dated = sorted || otherDate.MatchString(text)
	if unixTime.MatchString(text) {
		sorted, n.dated = true, !inside // in worker-1234567890.log, it may as well be an id
	}
	n.counted = counterPattern.MatchString(text)
	n.ordinal = sorted || len(text) == 1
	appended := !inside && (separator == "." || separator != "" && ext != "")
	n.lookalike = !n.dated && (!appended || !n.counted && !old)
	n.usual = separator == "." && n.counted
	n.series = fmt.Sprint(separator, inside, n.counted, sorted, n.dated, len(n.numbers))
	return n, true
}

// compare puts the older of one series first, if counters are logrotate's: 1 is the newest.
func (n name) compare(other name) int {
	if n.counted && other.counted {
		n, other = other, n
	}
	return slices.Compare(n.numbers, other.numbers)
}

// inOrder sorts files as they were written. Times decide, since a name does not say whether its day or its month comes
// first. But most compressors give a file a new time, so dates that start with the year go by name, and
// among counters the compressed files come first. The live file is the last, unless others follow it.
func inOrder(files []*entry) []*entry {
	byTime := func(a, b *entry) int {
		return cmp.Or(cmp.Compare(a.Modified, b.Modified), cmp.Compare(a.series, b.series), a.compare(b.name), cmp.Compare(a.path, b.path))
	}
	slices.SortFunc(files, byTime)
	series := map[string][]*entry{}
	for _, f := range files {
		series[f.series] = append(series[f.series], f)
	}
	for _, members := range series {
		slices.SortStableFunc(members, func(a, b *entry) int {
			switch {
			case a.counted:
				return cmp.Compare(b.stage/2, a.stage/2)
			case a.ordinal:
				return a.compare(b.name)
			}
			return 0
		})
	}
	for i, f := range files {
		files[i], series[f.series] = series[f.series][0], series[f.series][1:]
	}
	i := slices.IndexFunc(files, func(f *entry) bool { return f.live })
	if i < 0 || i == 0 && len(files) > 2 && files[1].follows(files[0]) && files[2].follows(files[1]) {
		return files
	}
	return slices.Concat(files[:i], files[i+1:], files[i:i+1])
}

// follows reports whether a program may have gone on in f after other, as winston goes from NAME to NAME.1 and NAME.2.
func (f *entry) follows(other *entry) bool {
	return f.counted && !f.isPacked() && f.Modified > other.Modified && slices.Compare(f.numbers, other.numbers) > 0
}

// LiveName returns the name of the log that a file called candidate belongs to by its name, which may be its own.
// exists says whether there is a log of some name. If the file could also be a rotated one of some others, only its
// content can tell: see [Claims].
func LiveName(candidate string, exists func(name string) bool) (live string, others []string) {
	plain, _ := plainName(candidate)
	live = plain
	if parts := afterExtension.FindStringSubmatch(plain); parts != nil {
		if n, ok := parseName(parts[1], plain); ok && !n.lookalike {
			live = parts[1]
		}
	}
	for i := 1; i < len(plain); i++ {
		if !strings.ContainsRune("._-0123456789", rune(plain[i])) {
			continue
		}
		for _, shorter := range []string{plain[:i], plain[:i] + filepath.Ext(live)} {
			if n, ok := parseName(shorter, plain); ok && exists(shorter) {
				if !n.lookalike || n.usual {
					return shorter, nil
				}
				others = append(others, shorter)
			}
		}
	}
	return live, others
}
