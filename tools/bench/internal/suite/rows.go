package suite

import (
	"fmt"
	"slices"
	"time"

	"github.com/pawl/pawl/tools/bench/internal/broker"
	"github.com/pawl/pawl/tools/bench/internal/client"
	"github.com/pawl/pawl/tools/bench/internal/trial"
)

// The targets for an outage.
const (
	// MaxOutageHeap bounds the heap's peak, garbage included.
	MaxOutageHeap = 2*trial.BufferLimit + 16<<20
	// MaxHeapKept bounds how much larger the heap is afterwards than before.
	MaxHeapKept = 16 << 20
)

const (
	// At ten times the records, these are what count as flat and as linear.
	flatMemory, linearTime = 1.25, 11

	// Beside the client beneath it, pawl is to be at least this fast.
	nearlyAsFast = 0.95

	replyDelay     = 10 * time.Millisecond
	barrierRecords = 1000
	fewerRounds    = 3
)

var (
	engines   = []client.Name{client.PawlSarama, client.PawlFranz}
	everyone  = []client.Name{client.PawlSarama, client.Sarama, client.PawlFranz, client.Franz, client.KafkaGo}
	withFranz = []client.Name{client.PawlSarama, client.PawlFranz, client.Franz}

	titles = map[client.Name]string{
		client.PawlSarama: "pawl on sarama", client.PawlFranz: "pawl on franz-go",
		client.Sarama: "sarama", client.SaramaDefaults: "untuned sarama",
		client.Franz: "franz-go", client.FranzDefaults: "untuned franz-go", client.KafkaGo: "kafka-go",
	}
	// Rows with a fixed number of records take this many for each second of run
	// length. It is several buffers' worth, and roughly a second's work.
	recordsPerSecond = map[client.Name]float64{client.PawlSarama: 1_500_000, client.PawlFranz: 2_000_000}
)

// Rows returns the whole suite, for runs of the given length.
func Rows(length time.Duration) []Row {
	small := trial.Spec{Kind: trial.Stream, Duration: length, Config: client.Config{ValueBytes: 100}}
	large := small
	large.ValueBytes = 1 << 10
	counted := small
	counted.BarrierRecords = barrierRecords
	return slices.Concat(
		overheadRows(small, large), checkpointRows(small, counted),
		relayRows(length), scaleRows(counted), outageRows(length),
		kafkaRows(small, large, counted),
	)
}

func overheadRows(small, large trial.Spec) []Row {
	rows := []Row{
		withUntunedFranz(Row{
			Name: "100b", Title: "100 B, one barrier at the end", OnPage: true,
			Entries: entries(small, everyone...), Comparisons: append(overheads(1, nearlyAsFast), atMost(Memory, 0)...),
		}),
		withUntunedFranz(Row{
			Name: "1k", Title: "1 KiB, one barrier at the end", OnPage: true,
			Entries: entries(large, everyone...), Comparisons: append(overheads(nearlyAsFast, nearlyAsFast), atMost(Memory, 1)...),
		}),
	}
	add := func(name, title string, s trial.Spec) {
		rows = append(rows, Row{Name: name, Title: title, MaxRounds: fewerRounds, Entries: entries(s, everyone...), Comparisons: overheads(0, 0)})
	}
	for _, n := range []int{8, 64} {
		s := small
		s.Goroutines = n
		add(fmt.Sprint("goroutines-", n), fmt.Sprintf("100 B, %d goroutines", n), s)
	}
	large.Immutable = true
	add("no-copy", "1 KiB that the peers need not copy", large)
	return rows
}

func checkpointRows(small, counted trial.Spec) []Row {
	often, seldom := small, small
	often.BarrierEvery = 100 * time.Millisecond
	seldom.BarrierEvery, seldom.Duration = time.Second, 3*small.Duration
	return []Row{
		{
			Name: "every-1000", Title: "100 B, 10 ms delay, a barrier per 1,000 records", Delay: replyDelay, OnPage: true,
			Entries: entries(counted, slices.Insert(slices.Clone(everyone), 2, client.SaramaDefaults)...),
			Comparisons: append(atMost(Barrier, 0),
				faster(client.PawlSarama, client.Sarama, 10),
				faster(client.PawlSarama, client.SaramaDefaults, 0),
				faster(client.PawlSarama, client.Franz, 1.8),
				faster(client.PawlFranz, client.Franz, 7),
			),
		},
		{
			Name: "every-100ms", Title: "100 B, 10 ms delay, a barrier every 100 ms", Delay: replyDelay, OnPage: true,
			MaxRounds: fewerRounds, Entries: entries(often, everyone...), Comparisons: append(overheads(0, 0), atMost(Barrier, 0)...),
		},
		{
			Name: "20ms", Title: "100 B, 20 ms delay, one barrier at the end", Delay: 2 * replyDelay, OnPage: true,
			MaxRounds: fewerRounds, Entries: entries(small, withFranz...),
			Comparisons: []Comparison{faster(client.PawlSarama, client.Franz, 0), faster(client.PawlFranz, client.Franz, 0)},
		},
		{
			Name: "every-1s", Title: "100 B, 10 ms delay, a barrier every second", Delay: replyDelay,
			MaxRounds: fewerRounds, Entries: entries(seldom, everyone...), Comparisons: overheads(0, 0),
		},
	}
}

// target is what pawl on one engine is to reach on Apache Kafka, in multiples of a tuned franz-go. Zero is none.
type target struct{ rate, cpu, memory float64 }

func kafkaRows(small, large, counted trial.Spec) []Row {
	row := func(name, title string, s trial.Spec, onFranz, onSarama target, contestants ...client.Name) Row {
		r := Row{Name: "kafka-" + name, Title: "Apache Kafka: " + title, Kafka: true, OnPage: true, MaxRounds: fewerRounds, Entries: entries(s, contestants...)}
		for i, t := range []target{onSarama, onFranz} {
			of, to := string(engines[i]), string(client.Franz)
			r.Comparisons = append(r.Comparisons, faster(engines[i], client.Franz, t.rate),
				Comparison{Of: of, To: to, Metric: CPU, AtMost: t.cpu}, Comparison{Of: of, To: to, Metric: Memory, AtMost: t.memory})
		}
		return r
	}
	waiting := counted
	waiting.PawlWaits = true
	single := waiting
	single.BarrierRecords = 1
	rows := []Row{
		withUntunedFranz(row("100b", "100 B, one barrier at the end", small, target{2, 0.55, 1.5}, target{1.4, 1.1, 1.5}, everyone...)),
		withUntunedFranz(row("1k", "1 KiB, one barrier at the end", large, target{1.1, 0.55, 1}, target{0.95, 1.1, 1}, everyone...)),
		row("wait-1000", "100 B, all wait after each 1,000", waiting, target{1.3, 0.55, 0}, target{1, 1.1, 0}, everyone...),
		row("wait-1", "100 B, all wait after each record", single, target{rate: 1}, target{rate: 1}, withFranz...),
		row("every-1000", "100 B, a barrier per 1,000 records", counted, target{}, target{}, everyone...),
	}
	vary := func(name, title string, change func(*trial.Spec)) {
		s := small
		change(&s)
		rows = append(rows, row(name, "100 B, "+title, s, target{}, target{}, withFranz...))
	}
	vary("zstd", "zstd", func(s *trial.Spec) { s.Zstd = true })
	vary("tls", "TLS", func(s *trial.Spec) { s.Secure = true })
	vary("headers", "two headers", func(s *trial.Spec) { s.Headers = true })
	vary("goroutines", "16 goroutines", func(s *trial.Spec) { s.Goroutines = 16 })
	vary("1-partition", "1 partition", func(s *trial.Spec) { s.TopicPartitions = 1 })
	vary("1000-partitions", "1,000 partitions", func(s *trial.Spec) { s.TopicPartitions = 1000 })
	return rows
}

func relayRows(length time.Duration) (rows []Row) {
	for _, engine := range engines {
		entry := func(kind trial.Kind, title string) Entry {
			s := trial.Spec{Kind: kind, Client: engine, Records: records(engine, 2*length), Config: client.Config{ValueBytes: 100}}
			return Entry{Name: string(kind), Title: title, Spec: s}
		}
		rows = append(rows, Row{
			Name: "relay-" + engineName(engine), Title: "A file of 100 B lines, " + titles[engine],
			Entries:     []Entry{entry(trial.Command, "`pawl relay`"), entry(trial.Pipeline, "pipeline"), entry(trial.Bare, "bare sender")},
			Comparisons: []Comparison{{Of: string(trial.Command), To: string(trial.Bare), Metric: Rate, AtLeast: 0.85}},
		})
	}
	return rows
}

func scaleRows(counted trial.Spec) (rows []Row) {
	for _, engine := range engines {
		once := counted
		once.Client, once.Records = engine, records(engine, counted.Duration)
		tenfold := once
		tenfold.Records *= 10
		entry := func(name string, s trial.Spec) Entry {
			return Entry{Name: name, Title: fmt.Sprintf("%gk records", float64(s.Records)/1000), Spec: s}
		}
		rows = append(rows, Row{
			Name: "scale-" + engineName(engine), Title: "Ten times the records, " + titles[engine], MaxRounds: fewerRounds,
			Entries: []Entry{entry("x1", once), entry("x10", tenfold)},
			Comparisons: []Comparison{
				{Of: "x10", To: "x1", Metric: Memory, AtMost: flatMemory},
				{Of: "x10", To: "x1", Metric: Time, AtMost: linearTime},
			},
		})
	}
	return rows
}

func outageRows(length time.Duration) (rows []Row) {
	outages := map[broker.State]string{broker.Down: "broker down", broker.Silent: "broker silent", broker.Stuck: "one partition stuck"}
	for _, size := range []struct {
		name, title string
		bytes       int
		states      []broker.State
	}{
		{"10b", "10 B", 10, []broker.State{broker.Down, broker.Silent, broker.Stuck}},
		{"1k", "1 KiB", 1 << 10, []broker.State{broker.Stuck}},
		{"900k", "900 KiB", 900 << 10, []broker.State{broker.Down, broker.Silent, broker.Stuck}},
	} {
		for _, state := range size.states {
			s := trial.Spec{Kind: trial.Outage, Outage: state, Duration: 2 * length, Config: client.Config{ValueBytes: size.bytes}}
			rows = append(rows, Row{
				Name: fmt.Sprintf("outage-%s-%s", size.name, state), Title: size.title + ", " + outages[state],
				MaxRounds: 2, Entries: entries(s, engines...),
			})
		}
	}
	return rows
}

func entries(s trial.Spec, names ...client.Name) []Entry {
	all := make([]Entry, len(names))
	for i, name := range names {
		s.Client = name
		all[i] = Entry{Name: string(name), Title: titles[name], Spec: s}
		if !name.IsPawl() && (s.BarrierRecords > 0 || s.BarrierEvery > 0) {
			all[i].Title += ", waiting"
		}
	}
	return all
}

// withUntunedFranz adds franz-go at its defaults to a row, after the tuned one.
func withUntunedFranz(row Row) Row {
	at := slices.Index(everyone, client.Franz)
	row.Entries = slices.Insert(row.Entries, at+1, entries(row.Entries[at].Spec, client.FranzDefaults)...)
	row.Comparisons = append(row.Comparisons, faster(client.PawlFranz, client.FranzDefaults, 0))
	return row
}

// overheads compares each engine with the client beneath it. Zero is no target.
func overheads(sarama, franz float64) []Comparison {
	return []Comparison{faster(client.PawlSarama, client.Sarama, sarama), faster(client.PawlFranz, client.Franz, franz)}
}

// atMost bounds m for each engine, in multiples of the client beneath it.
func atMost(m Metric, target float64) []Comparison {
	return []Comparison{
		{Of: string(client.PawlSarama), To: string(client.Sarama), Metric: m, AtMost: target},
		{Of: string(client.PawlFranz), To: string(client.Franz), Metric: m, AtMost: target},
	}
}

func faster(of, to client.Name, target float64) Comparison {
	return Comparison{Of: string(of), To: string(to), Metric: Rate, AtLeast: target}
}

func records(engine client.Name, d time.Duration) int64 {
	return max(int64(recordsPerSecond[engine]*d.Seconds()), 1)
}

func engineName(engine client.Name) string { return string(engine[len("pawl-"):]) }
