package streams

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/cmd/pawl/internal/clitest"
	"github.com/pawl/pawl/cmd/pawl/internal/exit"
)

// streamsCLI runs "pawl streams" on one state folder.
type streamsCLI struct {
	t     *testing.T
	state string
}

func newStreamsCLI(t *testing.T) streamsCLI {
	return streamsCLI{t, filepath.Join(t.TempDir(), "state")}
}

func (c streamsCLI) run(wantStatus int, args ...string) (stdout, stderr string) {
	c.t.Helper()
	var out, errOut bytes.Buffer
	status := clitest.Execute(c.t.Context(), NewCommand(), append([]string{"streams", "--state", c.state}, args...), &out, &errOut)
	require.Equal(c.t, wantStatus, status, "%v: %s", args, &errOut)
	return out.String(), errOut.String()
}

func (c streamsCLI) ok(args ...string) string {
	c.t.Helper()
	stdout, stderr := c.run(exit.OK, args...)
	require.Empty(c.t, stderr)
	return stdout
}

func (c streamsCLI) add(id, position string) {
	c.t.Helper()
	c.ok("add", id, "--kind", "table", "--source", "shop."+id, "--destination", "main/"+id, "--position", position)
}

func (c streamsCLI) stored(args ...string) (s storedJSON) {
	c.t.Helper()
	require.NoError(c.t, json.Unmarshal([]byte(c.ok(append(args, "--json")...)), &s))
	return s
}

func TestStreamsListAndShow(t *testing.T) {
	c := newStreamsCLI(t)
	long := strings.Repeat("é", 100)
	c.add("orders", "orders,0:10,1:10")
	c.add("fresh", "")
	c.add("long", long)
	c.add("odd", "a\tb\x1b[2J\xff")

	assert.Regexp(t, `^ID +KIND +SOURCE +POSITION +EPOCH +AGE
fresh +table +shop.fresh +\(start\) +1 +\w+s
long +table +shop.long +é{57}\.\.\. +1 +\w+s
odd +table +shop.odd +"a\\tb\\x1b\[2J\\xff" +1 +\w+s
orders +table +shop.orders +orders,0:10,1:10 +1 +\w+s
$`, c.ok("list"))
	assert.Regexp(t, `destination: +main/long\nposition: +`+long+"\n", c.ok("show", "long"))
	assert.Equal(t, "a\tb\x1b[2J\xff", string(c.stored("show", "odd").PositionBase64))

	var listed []map[string]json.RawMessage
	require.NoError(t, json.Unmarshal([]byte(c.ok("list", "--json")), &listed))
	require.Len(t, listed, 4)
	for _, varying := range []string{"updated_at", "age_seconds"} {
		require.Contains(t, listed[3], varying)
		delete(listed[3], varying)
	}
	rest, err := json.Marshal(listed[3])
	require.NoError(t, err)
	assert.JSONEq(t, `{"id":"orders","kind":"table","source":"shop.orders","destination":"main/orders","position":"orders,0:10,1:10","epoch":1}`, string(rest))
}

func TestStreamsReadingCreatesNoFolder(t *testing.T) {
	c := newStreamsCLI(t)
	for args, want := range map[string]string{"list": "ID  KIND  SOURCE  POSITION  EPOCH  AGE\n", "list --json": "[]\n"} {
		stdout, stderr := c.run(exit.OK, strings.Fields(args)...)
		assert.Equal(t, want, stdout)
		assert.Contains(t, stderr, "the state folder does not exist")
	}
	for _, command := range []string{"show", "reset", "remove"} {
		_, stderr := c.run(exit.Failure, command, "orders")
		assert.Contains(t, stderr, `"orders": not found in this store (--state `+c.state)
	}
	assert.NoDirExists(t, c.state)
}

func TestStreamsResetRebindAndRemove(t *testing.T) {
	c := newStreamsCLI(t)
	here, err := os.Getwd()
	require.NoError(t, err)
	s := c.stored("add", "orders", "--source", "a.jsonl", "--destination", "main", "--position", "10")
	assert.Equal(t, []string{"file", filepath.Join(here, "a.jsonl")}, []string{s.Kind, s.Source})
	_, stderr := c.run(exit.Failure, "add", "orders", "--source", "b.jsonl", "--destination", "main")
	assert.Contains(t, stderr, "already exists")

	s = c.stored("reset", "orders", "--source", "b.jsonl", "--keep-position")
	assert.Equal(t, []string{filepath.Join(here, "b.jsonl"), "main", "10"}, []string{s.Source, s.Destination, s.Position})
	assert.Equal(t, "5", c.stored("reset", "orders", "--position", "5").Position)
	s = c.stored("reset", "orders", "--destination", "spare")
	assert.Equal(t, []string{filepath.Join(here, "b.jsonl"), "spare", ""}, []string{s.Source, s.Destination, s.Position})
	assert.EqualValues(t, 4, s.Epoch)

	assert.JSONEq(t, `{"id":"orders","removed":true}`, c.ok("remove", "orders", "--json"))
	assert.Equal(t, "[]\n", c.ok("list", "--json"))
}

func TestStreamsDamageIsShownAndTheWayOutWorks(t *testing.T) {
	c := newStreamsCLI(t)
	c.add("bad", "1")
	c.add("good", "2")
	path := filepath.Join(c.state, "stream-bad.ckpt")
	require.NoError(t, os.Truncate(path, 100))

	stdout, stderr := c.run(exit.Failure, "list")
	assert.Regexp(t, `bad .*\(unreadable\).*\ngood +table`, stdout)
	assert.Contains(t, stderr, path)
	assert.Contains(t, stderr, "`pawl streams remove bad`")
	stdout, _ = c.run(exit.Failure, "list", "--json")
	assert.Regexp(t, `"id": "bad",\s+"error": ".*"\s+}`, stdout)

	assert.Equal(t, "removed stream bad\n", c.ok("remove", "bad"))
	c.add("bad", "1")
	assert.NotContains(t, c.ok("list"), "unreadable")
}

func TestStreamsUsageErrors(t *testing.T) {
	c := newStreamsCLI(t)
	for args, want := range map[string]string{
		"":                                     "name a command",
		"lsit":                                 "unknown command",
		"show":                                 "1 arg",
		"show My-Orders":                       "[a-z][a-z0-9_]*",
		"add orders --source x":                "--destination",
		"reset a --position 1 --keep-position": "keep-position",
	} {
		_, stderr := c.run(exit.Usage, strings.Fields(args)...)
		assert.Contains(t, stderr, want)
	}
}

func TestDescribeAge(t *testing.T) {
	for age, want := range map[time.Duration]string{
		-time.Hour: "0s", 1900 * time.Millisecond: "1s", 61 * time.Second: "1m1s", 150 * time.Minute: "2h30m", 50 * time.Hour: "2d2h",
	} {
		assert.Equal(t, want, describeAge(age))
	}
}

func TestARowsKeyIsShownOnlyOnRequest(t *testing.T) {
	c := newStreamsCLI(t)
	const key, position = "YWxpY2U=", `0/10 {"v":1,"cursor":{"member":2,"after":["YWxpY2U="]}}`
	c.ok("add", "shop", "--kind", "postgres", "--source", "shop", "--destination", "main", "--position", position)
	for _, args := range [][]string{{"show", "shop"}, {"show", "shop", "--json"}, {"list"}, {"list", "--json"}} {
		assert.NotContains(t, c.ok(args...), key, args)
		assert.Contains(t, c.ok(args...), "0/10", args)
	}
	assert.Equal(t, position, c.stored("show", "shop", "--show-keys").Position)
}
