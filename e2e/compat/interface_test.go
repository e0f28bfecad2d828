//go:build e2e && unix

package compat

import (
	"encoding/json"
	"io"
	"maps"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	subcommandLine = regexp.MustCompile(`(?m)^  ([a-z][a-z-]*) +\S`)
	flagLine       = regexp.MustCompile(`(?m)^ +(?:(-\w), )?(--[a-z-]+)( \S)?`)
)

// flags lists the flags of a command and of all below it, each with whether it takes a value.
func (c command) flags(t *testing.T, path ...string) (found []string) {
	help := c.run(t, append(slices.Clip(path), "--help")...)
	before, flags, _ := strings.Cut(help, "\nFlags:")
	for _, m := range flagLine.FindAllStringSubmatch(flags, -1) {
		found = append(found, strings.Join(path, " ")+" "+m[1]+" "+m[2]+strings.Repeat("=", min(len(m[3]), 1)))
	}
	_, subcommands, _ := strings.Cut(before, "Available Commands:")
	for _, m := range subcommandLine.FindAllStringSubmatch(subcommands, -1) {
		found = append(found, c.flags(t, append(slices.Clip(path), m[1])...)...)
	}
	return found
}

func TestEveryFlagIsKeptOrAnnounced(t *testing.T) {
	eachRelease(t, func(t *testing.T, released command) {
		then := released.flags(t)
		require.Contains(t, then, "relay  --topic=")
		keptOrAnnounced(t, released, then, today.flags(t), regexp.MustCompile(`--[a-z-]+`))
	})
}

func TestExitCodesAreTheSame(t *testing.T) {
	eachRelease(t, func(t *testing.T, released command) {
		kafka := newCluster(t)
		appendTo(t, "good.log", "one\n")
		appendTo(t, "bad.log", strings.Repeat("x", 2<<20)+"\n") // too large for a record
		to := " --topic out --brokers " + kafka.address
		for line, want := range map[string]int{
			"--version":                             0,
			"relay good.log" + to:                   0,
			"nonsense":                              2,
			"relay good.log":                        2,
			"relay good.log --engine nonsense" + to: 2,
			"relay missing.log" + to:                2,
			"mirror --from-topic in" + to:           2,
			"relay bad.log" + to:                    3,
			"relay good.log --topic missing --brokers " + kafka.address: 3,
			"streams show missing --state " + t.TempDir():               3,
		} {
			for _, c := range []command{released, today} {
				args := strings.Fields(line)
				if args[0] == "relay" {
					args = append(args, "--state", t.TempDir())
				}
				p := c.start(t, args...)
				assert.Equal(t, want, p.wait(), "%s %s: %s", c, line, &p.output)
			}
		}
	})
}

var labelValue = regexp.MustCompile(`="[^"]*"`)

// served returns the fields of /status, and pawl's series with the names of their labels.
func (c command) served(t *testing.T, kafka *cluster) (fields, series []string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	address := listener.Addr().String()
	require.NoError(t, listener.Close())
	p := c.start(t, "relay", "app.log", "--follow", "--topic", "out", "--brokers", kafka.address, "--state", t.TempDir(), "--listen", address)
	defer p.stop(t)

	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	get := func(route string) string {
		response, err := client.Get("http://" + address + route)
		if err != nil {
			return ""
		}
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		if response.StatusCode != http.StatusOK {
			return ""
		}
		return string(body)
	}
	require.Eventually(t, func() bool { return strings.Contains(get("/status"), `"acknowledged_records": 1`) }, patience, 20*time.Millisecond)
	assert.Equal(t, "ok\n", get("/healthz"))
	var status struct{ Streams []map[string]json.RawMessage }
	require.NoError(t, json.Unmarshal([]byte(get("/status")), &status))
	for line := range strings.Lines(get("/metrics")) {
		if strings.HasPrefix(line, "# TYPE pawl_") {
			series = append(series, line)
		} else if strings.HasPrefix(line, "pawl_") {
			series = append(series, labelValue.ReplaceAllString(strings.Fields(line)[0], ""))
		}
	}
	return slices.Collect(maps.Keys(status.Streams[0])), series
}

func TestRoutesFieldsAndSeriesAreKeptOrAnnounced(t *testing.T) {
	eachRelease(t, func(t *testing.T, released command) {
		kafka := newCluster(t)
		appendTo(t, "app.log", "one\n")
		fieldsThen, seriesThen := released.served(t, kafka)
		fields, series := today.served(t, kafka)
		require.Contains(t, seriesThen, "pawl_state{state,stream}")
		keptOrAnnounced(t, released, fieldsThen, fields, regexp.MustCompile(`\w+`))
		keptOrAnnounced(t, released, seriesThen, series, regexp.MustCompile(`pawl_\w+`))
	})
}
