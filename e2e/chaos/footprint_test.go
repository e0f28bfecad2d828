//go:build e2e

package chaos

import (
	"io"
	"math"
	"net/http"
	"regexp"
	"strings"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pawl/pawl/internal/testsupport/pawltest"
)

// footprint is what a stream's processes hold between them. A sum is the same whichever of
// them has the work.
type footprint struct{ goroutines, descriptors, heapMiB float64 }

// allowance is how much a stream's footprint may grow. Clients connect to a broker only when
// they need it, and keep buffers of the largest size that they have needed.
var allowance = footprint{goroutines: 20, descriptors: 8, heapMiB: 8}

func (s *stream) assertFlat(t assert.TestingT) {
	assert.LessOrEqual(t, s.last.goroutines, s.first.goroutines+allowance.goroutines, "goroutines of %s", s.name)
	assert.LessOrEqual(t, s.last.descriptors, s.first.descriptors+allowance.descriptors, "descriptors of %s", s.name)
	assert.LessOrEqual(t, s.last.heapMiB, s.first.heapMiB+allowance.heapMiB, "MiB of live heap of %s", s.name)
}

func (r *run) footprintOf(s *stream) (sum footprint) {
	for _, p := range s.processes {
		f := r.measure(p)
		sum = footprint{sum.goroutines + f.goroutines, sum.descriptors + f.descriptors, sum.heapMiB + f.heapMiB}
	}
	return sum
}

// measure returns the lowest of a process's readings over three garbage collections, which
// empty its pools. If it is idle, the garbage of the readings themselves brings those about.
func (r *run) measure(p *pawltest.Process) footprint {
	least := footprint{math.Inf(1), math.Inf(1), math.Inf(1)}
	url := r.monitorOf(p) + "/metrics"
	for until := uint64(0); ; {
		status, text := r.get(url)
		require.Equal(r, http.StatusOK, status)
		parser := expfmt.NewTextParser(model.UTF8Validation)
		families, err := parser.TextToMetricFamilies(strings.NewReader(text))
		require.NoError(r, err)
		gauge := func(name string) float64 {
			require.Contains(r, families, name)
			return families[name].GetMetric()[0].GetGauge().GetValue()
		}
		least.goroutines = min(least.goroutines, gauge("go_goroutines"))
		least.descriptors = min(least.descriptors, gauge("process_open_fds"))
		// The next collection is due when the heap has outgrown what was live by GOGC percent.
		least.heapMiB = min(least.heapMiB, gauge("go_memstats_next_gc_bytes")/(1+gauge("go_gc_gogc_percent")/100)/(1<<20))

		collections := families["go_gc_duration_seconds"].GetMetric()[0].GetSummary().GetSampleCount()
		if until == 0 {
			until = collections + 3
		}
		if collections >= until {
			return least
		}
	}
}

func (r *run) ready(p *pawltest.Process) bool {
	status, _ := r.get(r.monitorOf(p) + "/readyz")
	return status == http.StatusOK
}

var monitorAddress = regexp.MustCompile(`/metrics.*?(127\.0\.0\.1:\d+)`)

// monitorOf returns the URL at which a process says that it listens.
func (r *run) monitorOf(p *pawltest.Process) string {
	var match []string
	r.command.Until("a process listens", func() bool {
		match = monitorAddress.FindStringSubmatch(p.Output())
		return match != nil
	})
	return "http://" + match[1]
}

var monitorClient = http.Client{Transport: &http.Transport{DisableKeepAlives: true, DisableCompression: true}}

func (r *run) get(url string) (status int, body string) {
	request, err := http.NewRequestWithContext(r.ctx, http.MethodGet, url, nil)
	require.NoError(r, err)
	response, err := monitorClient.Do(request)
	require.NoError(r, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(r, err)
	return response.StatusCode, string(text)
}
