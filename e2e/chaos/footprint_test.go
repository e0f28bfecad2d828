//go:build e2e

package chaos

import (
	"context"
	"fmt"
	"io"
	"math"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/pawl/pawl/internal/testsupport/pawltest"
)

// footprint is what a stream's processes hold between them. A sum is the same whichever of
// them has the work.
type footprint struct{ goroutines, descriptors, heapMiB float64 }

// allowance is how much the footprint of each process may grow. Clients connect to a broker
// only when they need it, and a zstd encoder that happens to be kept takes 3 MiB. There is no
// allowance for the 16 MiB that each of sarama's encoders adds at its first large batch.
var allowance = footprint{goroutines: 12, descriptors: 8, heapMiB: 6}

func (s *stream) assertFlat(t assert.TestingT) {
	n := float64(s.replicas)
	assert.LessOrEqual(t, s.last.goroutines, s.first.goroutines+n*allowance.goroutines, "goroutines of %s", s.name)
	assert.LessOrEqual(t, s.last.descriptors, s.first.descriptors+n*allowance.descriptors, "descriptors of %s", s.name)
	assert.LessOrEqual(t, s.last.heapMiB, s.first.heapMiB+n*allowance.heapMiB, "MiB of live heap of %s", s.name)
}

// measureAtRest waits until the streams have nothing left to do, and measures those that are never killed.
func (r *run) measureAtRest(into func(*stream) *footprint) {
	r.await("settled", time.Now(), patience, (*stream).isSettled)
	r.await("caught up", time.Now(), patience, (*stream).caughtUp)
	r.verifyCaptures()
	var measuring sync.WaitGroup
	defer measuring.Wait()
	for _, s := range r.streams {
		if s.killable {
			continue
		}
		var urls []string
		for _, p := range s.processes {
			urls = append(urls, r.monitorOf(p)+"/metrics")
		}
		measuring.Go(func() {
			for _, url := range urls {
				f, err := measure(r.ctx, url)
				assert.NoError(r, err, s.name)
				sum := into(s)
				*sum = footprint{sum.goroutines + f.goroutines, sum.descriptors + f.descriptors, sum.heapMiB + f.heapMiB}
			}
		})
	}
}

// measure returns the lowest of a process's readings over three garbage collections, which
// empty its pools. The garbage of the readings themselves brings those about.
func measure(ctx context.Context, url string) (footprint, error) {
	least := footprint{math.Inf(1), math.Inf(1), math.Inf(1)}
	for until := math.Inf(1); ; {
		_, text, err := get(ctx, url)
		read := func(name string) (value float64) {
			_, rest, _ := strings.Cut(text, "\n"+name+" ")
			if _, scanErr := fmt.Sscan(rest, &value); err == nil && scanErr != nil {
				err = fmt.Errorf("metric %s: %w", name, scanErr)
			}
			return value
		}
		least.goroutines = min(least.goroutines, read("go_goroutines"))
		least.descriptors = min(least.descriptors, read("process_open_fds"))
		// The next collection is due when the heap has outgrown what was live by GOGC percent.
		least.heapMiB = min(least.heapMiB, read("go_memstats_next_gc_bytes")/(1+read("go_gc_gogc_percent")/100)/(1<<20))
		collections := read("go_gc_duration_seconds_count")
		if until = min(until, collections+3); err != nil || collections >= until {
			return least, err
		}
	}
}

func (r *run) ready(p *pawltest.Process) bool {
	status, _, err := get(r.ctx, r.monitorOf(p)+"/readyz")
	return err == nil && status == http.StatusOK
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

func get(ctx context.Context, url string) (status int, body string, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return 0, "", err
	}
	response, err := monitorClient.Do(request)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return response.StatusCode, string(text), err
}
