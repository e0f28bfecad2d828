package tail

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestWhichFileAnUnfinishedRowGoesOnIn(t *testing.T) {
	const ab, header = "sent app.log #1 @1 a b", "sent app.log #1 @1 h"
	checkMatches(t, nil, map[string]matchCase{
		"its own, grown":                  {ab, "app.log #1 @2 a b c", "app.log 3"},
		"its own before an older copy":    {ab, "app.log.2 #2 @1 a b, app.log.1 #1 @2 a b c, app.log #3 @3 x", "app.log.1 3, app.log.2 1, app.log 1"},
		"its own under any name":          {"sent? app.log #1 @1 a b", "app.log.gz #2 @1 a b c", "app.log.gz 3"},
		"that before another like it":     {ab, "app.log.1 #3 @1 a b x, app.log.gz #2 @2 a b c", "app.log.gz 3, app.log.1 1"},
		"not that beside a live one":      {ab, "app.log.gz #2 @1 a b x, app.log.1 #3 @2 a b c, app.log #4 @3 y", "app.log.1 3, app.log 1"},
		"the oldest of the log's":         {ab, "app.log.2 #2 @2 a b c, app.log.1 #3 @3 a b d, app.log #4 @4 a b e", "app.log.2 3, app.log.1 1, app.log 1"},
		"a copy before the same inode":    {ab, "app.log.1 #2 @2 a b c, app.log #1 @3 a b d", "app.log.1 3, app.log 1"},
		"not a mere backup":               {ab, "app.log.1 #2 @2 a b c, app.log #1 @3 a b c d", "app.log 3"},
		"a backup, once the inode is new": {ab, "app.log.1 #2 @2 a b c, app.log #1' @3 a b c d", "app.log.1 3, app.log 1"},
		"not the next of a program's":     {ab, "app.log #1 @2 a b c, app.log.1 #2 @3 a b d", "app.log 3, app.log.1 1"},
		"not a copy of a long start":      {"sent app.log #1 @1 HEAD", "app.log.1 #2 @2 HEAD c, app.log #1 @3 HEAD d", "app.log 2, app.log.1 1"},
		"the log's before a lookalike":    {ab, "app-2.log #2 @2 a b x, app.log #3 @3 a b c", "app.log 3"},
		"a lookalike with two lines":      {ab, "app-2.log #2 @2 a b c, app.log #3 @3 x", "app-2.log 3, app.log 1"},
		"or with a long one":              {"sent app.log #1 @1 BANNER", "app-2.log #2 @2 BANNER c, app.log #3 @3 x", "app-2.log 2, app.log 1"},
		"or with two that were seen":      {"seen app.log #1 @1 a b", "app-2.log #2 @2 a b c, app.log #3 @3 x", "app-2.log 1, app.log 1"},
		"not one with its header":         {header, "app-2.log #2 @2 h c, app.log #3 @3 x", "missing, app.log 1"},
		"unless that is all it has":       {header, "app-2.log #2 @1 h, app.log #3 @3 x", "app-2.log 2, app.log 1"},
		"not one for an empty row":        {"seen app.log #1 @1", "app-2.log #2 @2 h", "missing"},
		"an empty row takes the oldest":   {"seen app.log #1 @1", "app.log.1 #2 @1 a, app.log #3 @3 b", "app.log.1 1, app.log 1"},
		"not one that another has sent":   {ab + ", sent app.log.1 #2 @2 a b c", "app.log.1 #2 @2 a b c", "missing, app.log.1 4"},
		"one that another has only seen":  {ab + ", seen app.log.1 #2 @2 a b c", "app.log.1 #2 @2 a b c", "app.log.1 3"},
		"not one that an older row has":   {"seen app.log.1 #2 @2 a b c, " + ab, "app.log.1 #2 @2 a b c", "app.log.1 1, missing"},
		"unless that knows nothing":       {"seen app.log.1 #2 @2, " + ab, "app.log.1 #2 @3 a b c", "app.log.1 3"},
		"not a finished one":              {"done app.log.1 #2 @1 a b, " + ab, "app.log.1 #2 @1 a b", "app.log.1 done, missing"},
		"unless that is only alike":       {"done app.log.1 #2 @1 a b, " + ab, "app.log.1.gz #3 @1 a b", "app.log.1.gz 3"},
		"each file has one row":           {ab + ", " + ab, "app.log #1 @1 a b", "app.log 3, missing"},
		"no file that another has seen":   {header + ", seen app.log #2 @2 h a", "app.log #2 @2 h a", "missing, app.log 1"},
		"not even with only the header":   {header + ", seen app.log #2 @2 h", "app.log #2 @2 h", "missing, app.log 1"},
	})
}

func TestFileThatCannotBeReadIsKnownByItsTime(t *testing.T) {
	const ab = "sent app.log #1 @1.5 a b"
	checkMatches(t, nil, map[string]matchCase{
		"compressed":            {ab, "app.log.1.xz #2 @1.5 a b", "app.log.1.xz done"},
		"forbidden":             {ab, "!app.log.1 #2 @1.5 a b", "app.log.1 done"},
		"not with unsent lines": {"sent app.log #1 @1.5 a | b", "app.log.1.xz #2 @1.5 a b", "missing, app.log.1.xz 1"},
		"not as the live file":  {ab, "!app.log #2 @1.5 a b", "missing, app.log 1"},
		"not by its second":     {ab, "app.log.1.xz #2 @1 a b", "missing, app.log.1.xz 1"},
		"a finished one is":     {"done app.log.1 #1 @1.5 a b", "app.log.1.xz #2 @1 a b", "app.log.1.xz done"},
		"but by no other":       {"done app.log.1 #1 @1.5 a b", "app.log.1.xz #2 @2 a b", "missing, app.log.1.xz 1"},
	})
	checkMatches(t, func(t *table) { t.rows[0].Partial = true }, map[string]matchCase{
		"not with half a line": {ab, "app.log.1.xz #2 @1.5 a b", "missing, app.log.1.xz 1"},
	})
}

func TestWhenAHeaderMayHaveHiddenAFile(t *testing.T) {
	const header, later = "sent app.log #1 @5 h", "app.log.1 #2 @6 h a"
	checkMatches(t, nil, map[string]matchCase{
		"its own file":                  {header, "app.log #1 @6 h a", "app.log 2"},
		"its own, renamed":              {header, "app.log.1 #1 @6 h a", "app.log.1 2"},
		"a new live file":               {header, "app.log #2 @6 h a", "app.log 2, vague"},
		"a later rotated one":           {header, later, "app.log.1 2, vague"},
		"a copy of its time":            {header, "app.log.1 #2 @5 h", "app.log.1 2"},
		"one with what was seen":        {header + " | a", "app.log.1 #2 @5 h a", "app.log.1 2"},
		"one with less":                 {header + " | a b", "app.log.1 #2 @5 h a", "app.log.1 2, vague"},
		"a compressed one":              {header + " | a b", "app.log.1.gz #2 @5 h a b", "app.log.1.gz 2"},
		"two lines are enough":          {header + " a", later, "app.log.1 3"},
		"an old position has no ID":     {"sent? app.log #1 @5 h", "app.log #2 @6 h a", "app.log 2"},
		"an older file remains":         {"done app.log.1 #3 @1 h, " + header, "app.log.2 #3 @1 h, " + later, "app.log.2 done, app.log.1 2"},
		"it is unfinished":              {"seen app.log.1 #3 @1, " + header, "app.log.2 #3 @1, " + later, "app.log.2 1, app.log.1 2"},
		"it is compressed":              {"done app.log.1 #3 @1 h x, " + header, "app.log.2.gz #4 @1 h x, " + later, "app.log.2.gz done, app.log.1 2"},
		"it could be any with one line": {"done app.log.1 #3 @1 x, " + header, "app.log.2.gz #4 @1 x, " + later, "app.log.2.gz done, app.log.1 2, vague"},
		"or any that is empty":          {"done app.log.1 #3 @1, " + header, "app.log.2.gz #4 @1, " + later, "app.log.2.gz done, app.log.1 2, vague"},
		"one before that is sure": {
			"done app.log.2 #5 @1 y, done app.log.1 #3 @1 x, " + header, "app.log.3 #5 @1 y, app.log.2.gz #4 @1 x, " + later,
			"app.log.3 done, app.log.2.gz done, app.log.1 2",
		},
	})
}

func TestRowGoesBackToAFileWithOnlyItsStart(t *testing.T) {
	const abc, long = "sent app.log #1 @1 a b c", "sent app.log #1 @1 a b BANNER c d"
	checkMatches(t, nil, map[string]matchCase{
		"copytruncate's copy":         {abc, "app.log.1 #2 @1 a b, app.log #1 @2 x", "app.log.1 3, app.log 1, truncated"},
		"with one line":               {abc, "app.log.1 #2 @1 a, app.log #1 @2 x", "app.log.1 2, app.log 1, truncated"},
		"not with other lines":        {abc, "app.log.1 #2 @1 y, app.log #1 @2 x", "missing, app.log.1 1, app.log 1"},
		"not one that is as long":     {abc, "app.log.1 #2 @1 a b y, app.log #1 @2 x", "missing, app.log.1 1, app.log 1"},
		"not with unsent lines":       {abc + " | d", "app.log.1 #2 @1 a b, app.log #1 @2 x", "missing, app.log.1 1, app.log 1"},
		"not without a truncation":    {abc, "app.log.1 #2 @1 a b, app.log #3 @2 x", "missing, app.log.1 1, app.log 1"},
		"nor if that is not known":    {"sent? app.log #1 @1 a b c", "app.log.1 #2 @1 a b, app.log #1 @2 x", "missing, app.log.1 1, app.log 1"},
		"not another row's":           {"seen app.log.1 #2 @1, " + abc, "app.log.1 #2 @2 a b, app.log #1 @2 x", "app.log.1 1, missing, app.log 1"},
		"its own after a power cut":   {long, "app.log #1 @2 a b BANNER c", "app.log 4, cut short"},
		"not for a short start":       {long, "app.log #1 @2 a b", "missing, app.log 1"},
		"not another with that start": {long, "app.log #2 @2 a b BANNER c", "missing, app.log 1"},
	})
	after, _ := matchCase{rows: long, files: "app.log #1 @2 a b BANNER c"}.match(nil)
	assert.Len(t, after.rows[0].Starts, 3, "they still tell it from other files")
}

func TestWhichFileAFinishedRowStandsFor(t *testing.T) {
	const ab, out = "done app.log.1 #1 @1 a b", "out app.log.1 #1 @1 a b"
	checkMatches(t, nil, map[string]matchCase{
		"its own, touched":               {ab, "app.log.1 #1 @2 a b", "app.log.1 done"},
		"its own, grown":                 {ab, "app.log.1 #1 @2 a b c", "app.log.1 3, late"},
		"also as the live file":          {ab, "app.log #1 @2 a b c", "app.log 3, late"},
		"or under another log's name":    {ab, "app-2.log #1 @2 a b c", "app-2.log 3, late"},
		"not a new one on its inode":     {ab, "app.log.1 #1' @2 a b c", "missing, app.log.1 1"},
		"without an ID, the inode tells": {"done? app.log.1 #1 @1 a b", "app.log.1 #1 @2 a b c", "app.log.1 3, late"},
		"but no other inode":             {"done? app.log.1 #1 @1 a b", "app.log.1 #2 @2 a b c", "missing, app.log.1 1"},
		"and not for the live file":      {"done? app.log.1 #1 @1 a b", "app.log #1 @2 a b c", "missing, app.log 1"},
		"not a live one just like it":    {ab, "app.log #2 @2 a b", "missing, app.log 1"},
		"one of two just like it":        {ab, "app.log.2.gz #2 @2 a b, app.log.1 #3 @3 a b", "app.log.2.gz done, app.log.1 1"},
		"not a longer, compressed one":   {ab, "app.log.1.gz #1 @2 a b c d e f", "missing, app.log.1.gz 1"},
		"nor one that is cut short":      {ab, "~app.log.1.gz #2 @2 a b", "missing, app.log.1.gz 1"},
		"one that was left out grows":    {out, "app.log.1 #1 @2 a b c", "app.log.1 3, late"},
		"as another log's":               {"out app-2.log #1 @1 a b", "app-2.log #1 @2 a b c", "app-2.log out"},
		"it is compressed":               {out, "app.log.1.gz #2 @2 a b", "app.log.1.gz out"},
		"a short one is known whole":     {out, "app.log.1.gz #2 @2 a b c", "missing, app.log.1.gz 1"},
		"a long one by its head":         {"out app.log.1 #1 @1 a HEAD b", "app.log.1.gz #2 @2 a HEAD b", "app.log.1.gz out"},
		"all of which counts":            {"out app.log.1 #1 @1 a xHEAD b", "app.log.1.gz #2 @2 a HEADx b", "missing, app.log.1.gz 1"},
		"also behind a long first line":  {"out app.log.1 #1 @1 HEAD a HEAD", "app.log.1.gz #2 @2 HEAD b HEAD", "missing, app.log.1.gz 1"},
		"a long sent one is known whole": {"done app.log.1 #1 @1 a HEAD", "app.log.1.gz #2 @2 a HEAD b", "missing, app.log.1.gz 1"},
	})
}

func TestFileThatIsBeingCompressedIsSentOnce(t *testing.T) {
	const ab, plain = "sent app.log #1 @1 a b", "app.log.1 #1 @1 a b, "
	checkMatches(t, nil, map[string]matchCase{
		"it has only begun":       {ab, plain + "~app.log.1.gz #2 @999999.5", "app.log.1 3"},
		"it is halfway":           {ab, plain + "~app.log.1.gz #2 @999999.5 a", "app.log.1 3"},
		"it was left so":          {ab, plain + "~app.log.1.gz #2 @2 a", "app.log.1 3, a copy"},
		"it has other lines":      {ab, plain + "app.log.1.gz #2 @2 x", "app.log.1 3, app.log.1.gz 1"},
		"it has the same head":    {"sent app.log #1 @1 a HEAD", "app.log.1 #1 @1 a HEAD, app.log.1.gz #2 @2 a HEAD x", "app.log.1 3"},
		"its original is new too": {ab, "app.log.2 #1 @1 a b, app.log.1 #3 @2 c, ~app.log.1.gz #2 @2 c", "app.log.2 3, app.log.1 1"},
		"under a lookalike name":  {ab, "app-2.log #1 @1 a b, ~app-2.log.gz #2 @2 a", "app-2.log 3, a copy"},
		"beside the live file":    {ab, "app.log.gz #2 @2 a, app.log #1 @1 a b", "app.log 3, a copy"},
	})
}

func TestWhatBecomesOfAFileThatIsDeletedWhileOpen(t *testing.T) {
	const ab, open = "sent app.log #1 @1 a b", "-app.log #1 @1 a b, "
	checkMatches(t, nil, map[string]matchCase{
		"it is compressed":           {ab, open + "app.log.1.gz #2 @2 a b", "deleted, a copy"},
		"beyond reading":             {ab, open + "app.log.1.xz #2 @1 a b", "deleted, a copy"},
		"a forbidden one is another": {ab, open + "!app.log.1 #2 @2 a b", "deleted, app.log.1 1"},
		"a longer one replaces it":   {ab, open + "app.log #2 @2 a b c", "app.log 3"},
		"or one just like it":        {ab, open + "app.log #2 @2 a b", "app.log 3"},
		"an empty one is another":    {ab, open + "app.log.1 #2 @2", "deleted, app.log.1 1"},
		"so is one with other lines": {ab, open + "app.log #2 @2 a x", "deleted, app.log 1"},
		"an empty file is in none":   {"seen app.log #1 @1", "-app.log #1 @1, app.log #2 @2 a", "deleted, app.log 1"},
		"a copy has no row":          {ab + ", seen app.log.1 #2 @2 a", open + "app.log.1 #2 @2 a", "deleted, app.log.1 1"},
	})
}

func TestWhichNewFilesAreSentAndInWhatOrder(t *testing.T) {
	const ab, own = "sent app.log #1 @1 a b", "app.log #1 @5 a b c"
	checkMatches(t, nil, map[string]matchCase{
		"no backup of the live file":     {ab, "app.log.1 #2 @2 a, " + own, "app.log 3"},
		"an older one like it is":        {ab, "app.log.2 #2 @2 a, app.log.1 #3 @3 x, " + own, "app.log 3, app.log.2 1, app.log.1 1"},
		"a lookalike does not age it":    {ab, "app.log.1 #2 @2 a, app-2.log #3 @3 x, " + own, "app.log 3"},
		"nor does its own compression":   {ab, "app.log.1 #2 @2 a, app.log.1.gz #3 @3 a, " + own, "app.log 3"},
		"no backup that is as new":       {"seen app.log #1 @5 a b c", "app.log.1 #2 @5 a b c, " + own, "app.log 1"},
		"the same lines anew are":        {"seen app.log #1 @5 a b c", "app.log.1 #2 @4 a b c, " + own, "app.log.1 1, app.log 1"},
		"no backup of a truncated one":   {ab, "app.log.1 #2 @2 x, app.log #1 @5 x y", "missing, app.log 1"},
		"one like a new live file is":    {ab, "app.log.1 #2 @2 x, app.log #3 @5 x y", "missing, app.log.1 1, app.log 1"},
		"no backup at the start":         {"", "app.log.1 #2 @2 x, app.log #3 @5 x y", "app.log 1"},
		"before a live one not begun":    {"seen app.log #1 @5 a b c", "app.log.1 #2 @2 x, " + own, "app.log.1 1, app.log 1"},
		"unless the program went on":     {"seen app.log #1 @5 a b c", "app.log.1 #2 @6 x, " + own, "app.log 1, app.log.1 1"},
		"a lookalike of a known series":  {ab, "app-1.log #1 @1 a b, app-2.log #2 @2 x", "app-1.log 3, app-2.log 1"},
		"no other log's compressed file": {ab, "app.log.1 #1 @1 a b, app-2.log.gz #2 @2 x", "app.log.1 3"},
		"not of one that was left out":   {"out app-1.log #1 @1 a b", "app-1.log #1 @1 a b, app-2.log #2 @2 x", "app-1.log out"},
		"nor a compressed one beside it": {ab, "app.log.gz #2 @2 x, " + own, "app.log 3"},
	})
	checkMatches(t, func(t *table) { t.Began, t.Forgotten = seconds(4), seconds(2) }, map[string]matchCase{
		"not from before the stream": {ab, "app-1.log #1 @1 a b, app-2.log #2 @3 x, app-3.log #3 @4 y", "app-1.log 3, app-3.log 1"},
		"not what was forgotten":     {ab, "app.log.2 #2 @2 x, app.log.1 #3 @3 y, " + own, "app.log 3, app.log.1 1"},
		"the live file, however old": {"", "app.log #1 @1 a", "app.log 1"},
	})
	checkMatches(t, nil, map[string]matchCase{"nothing is forgotten at first": {ab, "app.log.1 #2 @0 x, " + own, "app.log 3, app.log.1 1"}})
}

// The rows of an old position, or of other folders, do not say which rotated files were sent.
func TestFilesThatNoRowCoversAreLeftOutOnlyIfTheyAreSurelyOlder(t *testing.T) {
	const ab, own = "sent app.log #1 @5 a b", "app.log.2 #1 @7 a b c"
	checkMatches(t, func(t *table) { t.Folders = 2 }, map[string]matchCase{
		"its file is still live":    {ab, "app.log.1 #2 @6 x, app.log #1 @7 a b c", "app.log 3, app.log.1 out"},
		"older by time and name":    {ab, "app.log.3 #2 @4 x, " + own + ", app.log #3 @1 y", "app.log.2 3, app.log.3 out, app.log 1"},
		"older, in another series":  {ab, "app.log-20260131 #2 @4 x, " + own, "app.log.2 3, app.log-20260131 out"},
		"under the same number":     {ab, "app.log.2.gz #2 @4 x, " + own, "app.log.2 3, app.log.2.gz out"},
		"newer by its name":         {ab, "app.log.1 #2 @4 x, " + own, "app.log.2 3, app.log.1 1"},
		"as new as the position":    {ab, "app.log.3 #2 @5 x, " + own, "app.log.2 3, app.log.3 1"},
		"its own is missing":        {ab, "app.log.3 #2 @4 x", "missing, app.log.3 1"},
		"a newer one is its first":  {ab, "app.log.3 #2 @4 a b x, app.log.2 #3 @5 a b c", "app.log.2 3, app.log.3 out"},
		"and an older one at worst": {"sent? app.log #1 @5 h", "app.log.3 #2 @4 h x", "app.log.3 2"},
		"or the live one":           {ab, "app.log.3 #2 @3 a b x, app.log #3 @4 a b c", "app.log 3, app.log.3 out"},
	})
	checkMatches(t, func(t *table) { t.Folders, t.rows[0].Modified = 0, 0 }, map[string]matchCase{
		"with no time, both agree": {ab, "app.log.3 #2 @6 x, " + own, "app.log.2 3, app.log.3 out"},
		"not the name":             {ab, "app.log.2.gz #4 @5 y, app.log.1 #2 @6 x, " + own, "app.log.2 3, app.log.2.gz 1, app.log.1 1"},
		"not the time":             {ab, "app.log.3 #2 @7 x, " + own, "app.log.2 3, app.log.3 1"},
		"not the series":           {ab, "app.log-3 #2 @6 x, " + own, "app.log.2 3, app.log-3 1"},
		"the names may be hours":   {ab, "app.log.13 #2 @6 x, app.log.12 #1 @7 a b c", "app.log.12 3, app.log.13 1"},
	})
	for files, covered := range map[string]int64{own: 1, "app.log #2 @7 x": 2} {
		after, _ := matchCase{rows: ab, files: files}.match(func(t *table) { t.Folders = 2 })
		assert.Equal(t, covered, after.Folders, "the rows cover the new folders only once its file is found")
	}
}

func TestFinishedFileIsForgottenOnlyOnceItHasBeenMissingBesideALiveOne(t *testing.T) {
	const rows = "done app.log.2 #2 @1 x, sent app.log #1 @2 a b"
	checkMatches(t, func(t *table) { t.rows[0].troubled = ago(minPatience) }, map[string]matchCase{
		"there is one":  {rows, "app.log #1 @2 a b", "app.log 3"},
		"there is none": {rows, "app.log.1 #1 @2 a b", "missing, app.log.1 3"},
	})
}

func TestGapIsCheckedOnceTheNextLiveFileIsThere(t *testing.T) {
	for files, want := range map[string]bool{
		"app.log.1 #1 @1 a b, app.log #2 @2": true, "app.log.2 #1 @1 a b, app.log #2 @2": false,
		"app.log.1 #1 @1 a b": false, "app.log #1 @1 a b": false,
	} {
		after, _ := matchCase{rows: "sent app.log #1 @1 a b", files: files}.match(nil)
		assert.Equal(t, want, after.rows[0].Checked, files)
	}
}

func TestLookNotesWhatIsUnreadAndWhenTheLogLastHadAFile(t *testing.T) {
	for _, test := range []struct {
		rows, files string
		unread      int64
		seen        bool
	}{
		{"sent app.log #1 @1 a b", "app.log #1 @2 a b c", 2, true},
		{"sent app.log #1 @1 a b", "-app.log #1 @1 a b", 0, false},
		{"out app.log.1 #1 @1 a", "app.log.1 #1 @1 a", 0, true},
		{"out app-2.log #1 @1 a", "app-2.log #1 @1 a", 0, false},
	} {
		after, _ := matchCase{rows: test.rows, files: test.files}.match(func(t *table) { t.seen = ago(time.Hour) })
		assert.Equal(t, test.unread, after.unread(), test.files)
		assert.Equal(t, test.seen, after.seen.Equal(now), test.files)
	}
}

func TestLatestRowIsTheUnfinishedOneWhoseLinesCameLast(t *testing.T) {
	numbered := func(n int64) func(*row) { return func(r *row) { r.Number = n } }
	rows := []*row{sent(log3, numbered(2)), sent(log2, numbered(1)), sent(log1, numbered(3), done), unsent(log0, numbered(4))}
	assert.Same(t, rows[0], (&table{rows: rows}).latest())
}

func TestRowKeepsItsTurnOnlyInItsOwnFileAndTakesTheIDOfAnother(t *testing.T) {
	for files, id := range map[string]int64{"app.log #1 @2 a b c": 1, "app.log.1 #2 @2 a b": 2} {
		after, _ := matchCase{rows: "seen app.log #1 @1 a b", files: files}.match(func(t *table) { t.rows[0].begun = true })
		assert.Equal(t, id, after.rows[0].ID)
		assert.Equal(t, id == 1, after.rows[0].hasBegun())
	}
}

func TestRowOfAnOldPositionKnowsItsFileByItsID(t *testing.T) {
	checkMatches(t, func(t *table) { t.rows[0].Inode = 0 }, map[string]matchCase{
		"before an older copy": {"sent app.log #1 @1 a b", "app.log.2 #2 @1 a b, app.log.1 #1 @2 a b c", "app.log.1 3, app.log.2 1"},
	})
	checkMatches(t, func(t *table) { t.rows[0].Starts = nil }, map[string]matchCase{
		"or by two lines": {"sent app.log #1 @1 a b", "app-2.log #2 @2 a b c", "app-2.log 3"},
	})
}

func TestLookKeepsWhatWasDecidedOfAGapAndWhenATroubleBegan(t *testing.T) {
	for _, trouble := range []error{nil, errMore} {
		after, _ := matchCase{rows: "sent app.log.1 #1 @1 a b", files: "app.log.2 #1 @1 a b, app.log #2 @2"}.match(func(t *table) {
			t.rows[0].Checked, t.rows[0].trouble, t.rows[0].troubled = true, trouble, now
		})
		assert.True(t, after.rows[0].Checked, "a later gap is a rotation that is under way")
		assert.Equal(t, trouble == nil, after.rows[0].troubled.IsZero())
	}
}
