package report

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/pawl/pawl/tools/bench/internal/client"
	"github.com/pawl/pawl/tools/bench/internal/suite"
	"github.com/pawl/pawl/tools/bench/internal/trial"
)

func entry(name client.Name, rates ...int64) suite.Entry {
	e := suite.Entry{Name: string(name), Title: string(name), Spec: trial.Spec{Client: name}}
	for _, rate := range rates {
		e.Results = append(e.Results, trial.Result{Records: rate, Elapsed: time.Second})
	}
	return e
}

func TestNearMissIsAMiss(t *testing.T) {
	for _, test := range []struct {
		rate            int64
		atLeast, atMost float64
		want            string
	}{
		{rate: 9999, atLeast: 1, want: `0\.99 +\| ≥ 1 +\| \*\*missed`},
		{rate: 10000, atLeast: 1, want: `1\.00 +\| ≥ 1 +\| met`},
		{rate: 12501, atMost: 1.25, want: `1\.26 +\| ≤ 1.25 +\| \*\*missed`},
		{rate: 12500, atMost: 1.25, want: `1\.25 +\| ≤ 1.25 +\| met`},
	} {
		r := Report{Rows: []suite.Row{{
			Entries:     []suite.Entry{entry("a", test.rate), entry("b", 10000)},
			Comparisons: []suite.Comparison{{Of: "a", To: "b", Metric: suite.Rate, AtLeast: test.atLeast, AtMost: test.atMost}},
		}}}
		assert.Regexp(t, test.want, r.ratios(true))
		assert.Empty(t, r.ratios(false))
	}
}

func TestPeerWinsOnlyIfItBeatsBothEngines(t *testing.T) {
	wins := func(peerRate int64) string {
		r := Report{Rows: []suite.Row{{Entries: []suite.Entry{
			entry(client.PawlSarama, 1000), entry(client.PawlFranz, 3000), entry(client.Franz, peerRate),
		}}}}
		return r.peerWins()
	}
	assert.Contains(t, wins(4000), "franz-go: 4.00 against 3.00")
	assert.NotContains(t, wins(2000), "against")
}

func TestOutageIsJudgedByItsWorstRound(t *testing.T) {
	r := Report{Rows: []suite.Row{{Entries: []suite.Entry{{
		Spec:    trial.Spec{Kind: trial.Outage},
		Results: []trial.Result{{Heap: trial.Heap{Peak: 40 << 20}}, {Heap: trial.Heap{Peak: 80 << 20}}, {}},
	}}}}}
	assert.Regexp(t, `80\.0 .*\| \*\*missed\*\* +\| met `, r.outages())
}

func TestPageShowsTheBestInBoldAndOnlyItsOwnRows(t *testing.T) {
	entries := []suite.Entry{entry(client.PawlSarama, 1000), entry(client.PawlFranz, 3000), entry(client.Franz, 4000)}
	var r Report
	r.Add(&Report{Setup: Setup{Command: "a"}, Rows: []suite.Row{{Title: "shown", OnPage: true, Entries: entries}}})
	r.Add(&Report{Setup: Setup{Command: "b"}, Rows: []suite.Row{{Title: "hidden", Entries: entries}}})
	table := r.matrix(speed, anyWork)
	assert.Regexp(t, `shown +\| 1\.00 +\| – +\| 3\.00 +\| \*\*4\.00\*\* +\| – `, table)
	assert.NotContains(t, table, "hidden")
	assert.Equal(t, "a; b", r.Setup.Command)
}
