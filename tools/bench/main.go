// Command bench measures pawl beside sarama, franz-go and kafka-go, and writes
// a summary into docs/performance.md, which also explains the method. It needs
// Linux or macOS, and must be run from this folder:
//
//	go run -C tools/bench . -h
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/pawl/pawl/tools/bench/internal/report"
	"github.com/pawl/pawl/tools/bench/internal/suite"
	"github.com/pawl/pawl/tools/bench/internal/trial"
)

func main() {
	suite.ServeChild()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

type options struct {
	rows, only              string
	rounds                  int
	length                  time.Duration
	list, noKafka, noDocs   bool
	docs, save, load        string
	cpuProfile, heapProfile string
}

func parse(args []string, stderr io.Writer) (*options, error) {
	var o options
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	flags.SetOutput(stderr)
	flags.BoolVar(&o.list, "list", false, "list the rows and their contestants")
	flags.StringVar(&o.rows, "rows", "", "run only these rows: `NAMES` with commas between them, and * for any text; implies -no-docs")
	flags.StringVar(&o.only, "only", "", "run only these contestants: `NAMES` as for -rows; implies -no-docs")
	flags.IntVar(&o.rounds, "rounds", 7, "runs of each contestant in a row; most rows take at most 3")
	flags.DurationVar(&o.length, "length", time.Second, "length of a run; rows with a fixed number of records scale with it")
	flags.BoolVar(&o.noKafka, "no-kafka", false, "skip the rows that need Apache Kafka")
	flags.BoolVar(&o.noDocs, "no-docs", false, "only print the tables")
	flags.StringVar(&o.docs, "docs", "../../docs", "`FOLDER` of performance.md")
	flags.StringVar(&o.save, "save", "", "also save every run's figures to this JSON `FILE`")
	flags.StringVar(&o.load, "load", "", "run nothing, and report the figures saved in these `FILES`, with commas between them")
	flags.StringVar(&o.cpuProfile, "cpuprofile", "", "write a CPU profile of one contestant in one row to `FILE`")
	flags.StringVar(&o.heapProfile, "heapprofile", "", "write a heap profile of one contestant in one row to `FILE`")
	switch err := flags.Parse(args); {
	case err != nil:
		return nil, err
	case flags.NArg() > 0:
		return nil, fmt.Errorf("unexpected argument %q; choose rows with -rows", flags.Arg(0))
	case o.rounds < 1 || o.length <= 0:
		return nil, errors.New("-rounds and -length must be positive")
	}
	// A part of the suite must not replace the whole in the docs.
	o.noDocs = o.noDocs || o.rows != "" || o.only != ""
	return &o, nil
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	o, err := parse(args, stderr)
	if err != nil {
		return err
	}
	rows, err := o.choose()
	if err != nil {
		return err
	}
	if o.list {
		list(stdout, rows)
		return nil
	}
	if !o.noDocs {
		if err := report.CheckDocs(o.docs); err != nil {
			return err
		}
	}

	r := &report.Report{}
	if o.load != "" {
		for _, path := range names(o.load) {
			var part report.Report
			if err := load(path, &part); err != nil {
				return err
			}
			r.Add(&part)
		}
	} else {
		r.Setup, r.Rows = report.DescribeSetup(args), rows
		err = measure(ctx, r, o.rounds, stderr)
	}
	fmt.Fprint(stdout, r) // after a failure too, with what had run by then
	if err == nil && o.save != "" {
		err = save(o.save, r)
	}
	if err != nil || o.noDocs {
		return err
	}
	return r.WriteDocs(o.docs)
}

// choose returns the rows to run. A profile makes it a single run.
func (o *options) choose() ([]suite.Row, error) {
	rows := slices.DeleteFunc(suite.Rows(o.length), func(row suite.Row) bool { return row.Kafka && o.noKafka })
	rows, err := suite.Select(rows, names(o.rows), names(o.only))
	if err != nil || o.cpuProfile == "" && o.heapProfile == "" {
		return rows, err
	}
	if len(rows) != 1 || len(rows[0].Entries) != 1 {
		return nil, errors.New("a profile needs -rows and -only to name one row and one contestant")
	}
	s := &rows[0].Entries[0].Spec
	if s.Kind == trial.Command {
		return nil, errors.New("the command cannot be profiled; -only pipeline runs the same path")
	}
	s.CPUProfile, s.HeapProfile, o.rounds = o.cpuProfile, o.heapProfile, 1
	return rows, nil
}

func names(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' })
}

func list(w io.Writer, rows []suite.Row) {
	for _, row := range rows {
		fmt.Fprintf(w, "%-19s %s\n%19s", row.Name, row.Title, "")
		for _, e := range row.Entries {
			fmt.Fprint(w, " ", e.Name)
		}
		fmt.Fprintln(w)
	}
}

func measure(ctx context.Context, r *report.Report, rounds int, progress io.Writer) error {
	runner, err := suite.NewRunner(rounds, progress)
	if err != nil {
		return err
	}
	for i := 0; i < len(r.Rows) && err == nil; i++ {
		err = runner.Run(ctx, &r.Rows[i])
	}
	r.Setup.Took = time.Since(r.Setup.Began)
	return errors.Join(err, runner.Close())
}

func save(path string, r *report.Report) error {
	content, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return os.WriteFile(path, content, 0o644)
}

func load(path string, r *report.Report) error {
	content, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(content, r); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}
