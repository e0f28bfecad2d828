package tail

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/pawl/pawl/internal/tail/lines"
	"github.com/pawl/pawl/internal/tail/unpack"
)

// now is the moment at which the planner is asked, and ago a time before it.
var now = time.Unix(1_000_000, 0)

func ago(d time.Duration) time.Time { return now.Add(-d) }

// named returns an entry of the log "app.log" that no file stands behind.
func named(path string) *entry {
	f := &entry{path: path, file: &file{}, live: path == "app.log"}
	f.plain, f.stage = plainName(path)
	if !f.live {
		f.name, _ = parseName("app.log", path)
	}
	return f
}

// unsent returns the row of a file with ten bytes that has just been found.
func unsent(path string, changes ...func(*row)) *row {
	r := &row{Name: path, Number: unnumbered, Unread: 10, stamp: stamp{Size: 10}, watch: watch{file: named(path), found: now, changed: now}}
	r.Live, r.WasLive = r.file.live, r.file.live
	for _, change := range changes {
		change(r)
	}
	return r
}

// sent returns the row of a file that has been read to its end, as the live one.
func sent(path string, changes ...func(*row)) *row {
	return unsent(path, slices.Insert(changes, 0, func(r *row) {
		r.Number, r.Line, r.Offset, r.Known.Size, r.Unread, r.atEnd, r.WasLive = 0, 2, 10, 10, 0, true, true
	})...)
}

func done(r *row)     { r.finished = true }
func partial(r *row)  { r.Partial = true }
func deleted(r *row)  { r.file.nameless, r.Live = true, false }
func heldOpen(r *row) { r.Partial, r.held = true, true }
func empty(r *row)    { r.Size, r.Unread = 0, 0 }

func quiet(d time.Duration) func(*row)   { return func(r *row) { r.changed, r.found = ago(d), ago(d) } }
func found(d time.Duration) func(*row)   { return func(r *row) { r.found = ago(d) } }
func missing(d time.Duration) func(*row) { return func(r *row) { r.file, r.troubled = nil, ago(d) } }
func withID(id int64) func(*row)         { return func(r *row) { r.ID = id } }
func unread(n int64) func(*row)          { return func(r *row) { r.Unread = n } }

func troubled(err error, d time.Duration) func(*row) {
	return func(r *row) { r.trouble, r.troubled = err, ago(d) }
}

// plan returns a planner for rows. The words of mode are: once, many, crowded, away and idle.
func plan(mode string, rows ...*row) planner {
	is := func(word string) bool { return strings.Contains(mode, word) }
	p := planner{&table{rows: rows, seen: now}, &Config{Path: "app.log", Follow: !is("once"), RotationWait: 5 * time.Second}, now}
	if p.crowded, p.away = is("crowded"), is("away"); is("many") {
		p.Set = &Set{}
	}
	if is("idle") {
		p.seen = ago(goneAfter)
	}
	for _, r := range rows {
		if r.file != nil && !r.file.nameless {
			if p.named = append(p.named, r.file); r.file.live {
				p.live = r.file
			}
		}
	}
	return p
}

// String gives the action, the name of its row, and whether its error is a loss.
func (s step) String() string {
	text := [...]string{"idle", "wait", "read", "flush", "finish", "skip", "bridge", "fail", "end"}[s.action]
	if s.row != nil {
		text += " " + s.row.Name
	}
	if errors.Is(s.err, ErrChanged) {
		return text + ": loss"
	} else if s.err != nil {
		return text + ": reason"
	}
	return text
}

type planCase struct {
	planner
	want string
}

func checkPlans(t *testing.T, cases map[string]planCase) {
	t.Helper()
	for name, test := range cases {
		assert.Equal(t, test.want, test.next().String(), name)
	}
}

const second, log0, log1, log2, log3 = time.Second, "app.log", "app.log.1", "app.log.2", "app.log.3"

func TestWhenAFileIsLeftForTheNext(t *testing.T) {
	checkPlans(t, map[string]planCase{
		"both have been quiet":             {plan("", sent(log1, quiet(5*second)), unsent(log0, found(5*second))), "finish app.log.1"},
		"it has changed since":             {plan("", sent(log1, quiet(4*second)), unsent(log0, found(9*second))), "wait"},
		"the next has only just begun":     {plan("", sent(log1, quiet(9*second)), unsent(log0, found(4*second))), "wait"},
		"it is compressed":                 {plan("", sent(log1+".gz"), unsent(log0)), "finish app.log.1.gz"},
		"the next is empty":                {plan("", sent(log1, quiet(time.Hour)), unsent(log0, empty, found(time.Hour))), "idle"},
		"one behind an empty one has not":  {plan("", sent(log2, quiet(9*second)), unsent(log1, empty), unsent(log0, found(5*second))), "finish app.log.2"},
		"or has only just begun":           {plan("", sent(log2, quiet(time.Hour)), unsent(log1, empty, done), unsent(log0, found(4*second))), "wait"},
		"it stays busy":                    {plan("", sent(log2), unsent(log1, empty), unsent(log0, found(74*second))), "wait"},
		"it stays busy for too long":       {plan("", sent(log1), unsent(log0, found(75*second))), "read app.log"},
		"a writer has its last line":       {plan("", sent(log1, quiet(time.Hour), heldOpen), unsent(log0, found(time.Hour))), "read app.log"},
		"nobody has its last line":         {plan("", sent(log1, quiet(time.Hour), partial), unsent(log0, found(time.Hour))), "finish app.log.1"},
		"a later one that has begun grows": {plan("", sent(log1), sent(log0, func(r *row) { r.atEnd = false })), "read app.log"},
		"the live one is never left":       {plan("", sent(log0, quiet(time.Hour)), unsent(log1, found(time.Hour))), "read app.log.1"},
	})
}

func TestWhenALogEnds(t *testing.T) {
	checkPlans(t, map[string]planCase{
		"it is followed":                    {plan("idle", sent(log0, quiet(time.Hour), partial)), "idle"},
		"it is not":                         {plan("once", sent(log0)), "end"},
		"its last line lacks a newline":     {plan("once", sent(log0, partial)), "flush app.log"},
		"and has a writer":                  {plan("once", sent(log0, heldOpen)), "end"},
		"one of many has a file":            {plan("many", sent(log0, quiet(time.Hour))), "idle"},
		"it has had none for long":          {plan("many idle"), "end"},
		"it has had none for a moment":      {plan("many"), "idle"},
		"its deleted file is quiet":         {plan("many idle", sent(log0, deleted, quiet(goneAfter))), "end"},
		"its deleted file is written to":    {plan("many idle", sent(log0, deleted, quiet(goneAfter-1))), "idle"},
		"its deleted file has a writer":     {plan("many idle", sent(log0, deleted, quiet(time.Hour), heldOpen)), "idle"},
		"it makes room":                     {plan("many crowded", sent(log0, partial)), "end"},
		"but not without a file to reopen":  {plan("many crowded"), "idle"},
		"nor while a deleted one may grow":  {plan("many crowded", sent(log1, deleted, quiet(goneAfter-1)), unsent(log0, empty)), "idle"},
		"nor while that has half a line":    {plan("many crowded", sent(log1, deleted, quiet(time.Hour), partial), unsent(log0, empty)), "idle"},
		"once that is quiet":                {plan("many crowded", sent(log1, deleted, quiet(goneAfter)), unsent(log0, empty)), "end"},
		"a single one waits for its file":   {plan(""), "wait: reason"},
		"also after a rotation":             {plan("", sent(log1)), "wait: reason"},
		"unless it goes on under new names": {plan("", sent(log1, func(r *row) { r.WasLive = false })), "idle"},
	})
}

func TestWhenFilesAreMissingBetweenTwo(t *testing.T) {
	const long = time.Hour
	checked, leftOut := func(r *row) { r.Checked = true }, func(r *row) { r.finish(digest{}, true) }
	beforeTheStream := plan("", unsent("app-5.log", empty, done), sent("app-2.log", done), unsent("app-4.log", found(long)))
	beforeTheStream.Began = 1
	atItsStart := plan("", unsent("app-5.log", empty, done), sent("app-2.log", done), unsent("app-4.log", found(long)))
	checkPlans(t, map[string]planCase{
		"none is":                          {plan("", sent(log2, done), unsent(log1), unsent(log0)), "read app.log.1"},
		"one may be in a rotation":         {plan("", sent(log2, done), unsent(log0, found(5*second-1))), "wait app.log.2: loss"},
		"one is":                           {plan("", sent(log2, done), unsent(log0, found(5*second))), "bridge app.log.2: loss"},
		"one is, behind an empty one":      {plan("", sent(log3, done), unsent(log2, empty, done), unsent(log0, found(long))), "bridge app.log.3: loss"},
		"it was there when that was seen":  {plan("", sent(log2, done, checked), unsent(log0, found(long))), "read app.log"},
		"one is, after an empty live one":  {plan("", sent(log2, done, func(r *row) { r.Number = unnumbered }), unsent(log0, found(long))), "bridge app.log.2: loss"},
		"only the last live one counts":    {plan("", sent(log3, done), sent(log1, done), unsent(log0, found(long))), "read app.log"},
		"the last that was sent never was": {plan("", sent(log2, done, func(r *row) { r.WasLive = false }), unsent(log0, found(long))), "read app.log"},
		"another series has that number":   {plan("", sent(log2, done), unsent("app.log-1"), unsent(log0, found(long))), "wait app.log.2: loss"},
		"the numbers run up":               {plan("", sent(log1, done), unsent(log2), unsent(log0)), "read app.log.2"},
		"they run up past a gap":           {plan("", sent(log1, done), unsent(log3, found(long))), "bridge app.log.1: loss"},
		"past a later gap":                 {plan("", sent(log1, done), unsent(log2, found(long)), unsent("app.log.4")), "bridge app.log.1: loss"},
		"an older file lies that way":      {plan("", sent(log1, done), sent(log3, done), unsent(log0, found(long))), "read app.log"},
		"or one that was left out":         {plan("", unsent(log1, leftOut), sent(log3, done), unsent(log0, found(long))), "read app.log"},
		"an empty one says nothing":        {plan("", unsent(log1, empty, done), sent(log3, done), unsent(log0, found(long))), "bridge app.log.3: loss"},
		"nor does one the other way":       {plan("", sent(log3, done), sent(log2, done), unsent(log0, found(long))), "bridge app.log.2: loss"},
		"a lookalike from before does":     {beforeTheStream, "read app-4.log"},
		"and a later one does not":         {atItsStart, "bridge app-2.log: loss"},
		"the numbers may be hours":         {plan("", sent("app.log.12", done), unsent(log0)), "bridge app.log.12: reason"},
		"dates have no gaps":               {plan("", sent("app.log-20260101", done), unsent("app.log-20260131", found(long))), "read app.log-20260131"},
		"the missing one is still open":    {plan("", sent(log3, done), unsent(log2), unsent(log1, deleted)), "read app.log.2"},
		"the last was deleted":             {plan("", sent(log0, deleted, done), unsent(log1)), "bridge app.log: reason"},
		"and the next was seen live":       {plan("", sent(log1, done, missing(0)), unsent(log0)), "read app.log"},
	})
}

func TestWhenAFileThatIsMissingIsALoss(t *testing.T) {
	const long = 5 * second
	forbidden := troubled(fs.ErrPermission, long)
	checkPlans(t, map[string]planCase{
		"it had unsent lines":            {plan("", sent(log1, unread(1), missing(long)), unsent(log0)), "skip app.log.1: loss"},
		"it may have had":                {plan("", sent(log1, unread(-1), missing(long)), unsent(log0)), "skip app.log.1: loss"},
		"it may be in a rotation":        {plan("", sent(log1, unread(1), missing(long-1)), unsent(log0)), "wait app.log.1: loss"},
		"it was rotated and sent":        {plan("", sent(log1, missing(long)), unsent(log0)), "skip app.log.1: reason"},
		"a moment ago":                   {plan("", sent(log1, withID(1), missing(second)), unsent(log0)), "wait"},
		"and others were never seen":     {plan("", sent(log2, missing(long)), unsent(log1), unsent(log0)), "skip app.log.2: loss"},
		"those are empty":                {plan("", sent(log2, missing(long)), unsent(log1, empty), unsent(log0)), "skip app.log.2: reason"},
		"it was live, and is replaced":   {plan("", sent(log0, withID(1), missing(long)), unsent(log0, withID(2))), "skip app.log: loss"},
		"it was live, and is truncated":  {plan("", sent(log0, withID(1), missing(pollInterval+1)), unsent(log0, withID(1))), "skip app.log: reason"},
		"and its copy may yet be listed": {plan("", sent(log0, withID(1), missing(pollInterval)), unsent(log0, withID(1))), "wait"},
		"it was empty":                   {plan("", unsent(log0, empty, missing(long)), unsent(log0)), "skip app.log"},
		"it had bytes but no whole line": {plan("", unsent(log0, missing(long)), unsent(log0)), "skip app.log: loss"},
		"it was empty before unseen":     {plan("", unsent(log0, empty, missing(long)), unsent(log1), unsent(log0)), "skip app.log: loss"},
		"its disk may come back":         {plan("", sent(log0, unread(1), missing(time.Hour))), "wait app.log: reason"},
		"but a run does not wait":        {plan("once", sent(log0, unread(1), missing(long))), "skip app.log: loss"},
		"nor does one of many":           {plan("many", sent(log0, unread(1), missing(long))), "skip app.log: loss"},
		"nor one with newer files":       {plan("", sent(log0, missing(long)), unsent(log1)), "skip app.log: loss"},
		"its folder is away":             {plan("many away", sent(log0, unread(1), missing(long))), "end"},
		"in a run with nothing unsent":   {plan("many away once", sent(log0, missing(long))), "end"},
		"in a run with lines unsent":     {plan("many away once", sent(log0, unread(1), missing(long))), "skip app.log: loss"},
		"it may be a forbidden one":      {plan("", sent(log0, missing(long)), unsent(log1, forbidden), unsent(log0)), "wait app.log.1: reason"},
	})
}

func TestWhenAFileThatCannotBeReadIsALoss(t *testing.T) {
	const long = 5 * second
	checkPlans(t, map[string]planCase{
		"it is forbidden":            {plan("", unsent(log1, troubled(fs.ErrPermission, time.Hour))), "wait app.log.1: reason"},
		"in a run":                   {plan("once", unsent(log1, troubled(fs.ErrPermission, long))), "fail app.log.1: reason"},
		"for a moment":               {plan("once", unsent(log1, troubled(fs.ErrPermission, 0))), "wait app.log.1: reason"},
		"the live one has no lines":  {plan("", unsent(log0, troubled(lines.ErrUnreadable, 0))), "fail app.log: reason"},
		"a rotated one has none":     {plan("", unsent(log1, troubled(lines.ErrUnreadable, long))), "skip app.log.1: loss"},
		"the live one is cut short":  {plan("", unsent(log0, troubled(unpack.ErrDamaged, time.Hour))), "wait app.log: reason"},
		"and is not followed":        {plan("once", unsent(log0, troubled(unpack.ErrDamaged, long))), "skip app.log: loss"},
		"a rotated one is":           {plan("", unsent(log1, troubled(unpack.ErrDamaged, long))), "skip app.log.1: loss"},
		"that may still be complete": {plan("", unsent(log1, troubled(unpack.ErrDamaged, long-1))), "wait app.log.1: loss"},
	})
}

func TestLossSaysWhatHappenedAndWhatIsNotSent(t *testing.T) {
	withLive := func(size int64) planner {
		p := plan("", unsent(log0), unsent(log0+".old"), unsent(log0+".old-1"))
		p.live.Size = size
		return p
	}
	const known = ", and no rotated file starts with the 10 bytes that were sent, up to line 2. Not sent: "
	for want, err := range map[string]error{
		": app.log is gone. Not sent: all of it, 10 bytes":                            plan("").errGone(unsent(log0), false),
		": app.log was truncated or replaced" + known + "the rest of it, 3 bytes":     withLive(9).errGone(sent(log0, unread(3)), false),
		": app.log was replaced or edited" + known + "any lines that were written":    withLive(10).errGone(sent(log0), false),
		"after that, and any file that was deleted after it":                          plan("").errGone(sent(log0), true),
		": a file of app.log, last seen as app.log.1, is gone":                        plan("").errGone(sent(log1), false),
		fmt.Sprintf("under a name that is free, such as %s.old-2, or name the", log0): withLive(0).errGone(sent(log0), false),
	} {
		assert.ErrorContains(t, err, want)
	}
}
