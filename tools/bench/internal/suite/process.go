package suite

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/pawl/pawl/tools/bench/internal/broker"
	"github.com/pawl/pawl/tools/bench/internal/trial"
)

// A child is this program again, with its orders as JSON in one of these.
const brokerVariable, trialVariable = "PAWL_BENCH_BROKER", "PAWL_BENCH_TRIAL"

// controlFD is where a trial finds its broker's standard input.
const controlFD = 3

// ServeChild does a child's work and exits, if this process is one. Call it first
// in main or TestMain.
func ServeChild() {
	var err error
	if orders := os.Getenv(brokerVariable); orders != "" {
		var cfg broker.Config
		if err = json.Unmarshal([]byte(orders), &cfg); err == nil {
			err = broker.Serve(cfg, os.Stdin, os.Stdout)
		}
	} else if orders := os.Getenv(trialVariable); orders != "" {
		err = serveTrial(orders)
	} else {
		return
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func serveTrial(orders string) error {
	var s trial.Spec
	if err := json.Unmarshal([]byte(orders), &s); err != nil {
		return err
	}
	var control *os.File
	if s.Kind == trial.Outage {
		control = os.NewFile(controlFD, "control")
	}
	// Real senders have a context that can end, and checking one has a cost.
	ctx, cancel := context.WithTimeout(context.Background(), patience(s))
	defer cancel()
	result, err := trial.Run(ctx, s, control)
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(result)
}

// patience is how long a run may take before it counts as hung.
func patience(s trial.Spec) time.Duration {
	return 2*time.Minute + 2*s.Duration + time.Duration(s.Records)*100*time.Microsecond
}

func child[T broker.Config | trial.Spec](ctx context.Context, variable string, orders T) (*exec.Cmd, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	text, err := json.Marshal(orders)
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, self)
	cmd.Env = append(os.Environ(), variable+"="+string(text))
	return cmd, nil
}

// fake is a kfake process. It ends when control is closed, so also with its parent.
type fake struct {
	address string
	control *os.File
	cmd     *exec.Cmd
}

func startFake(ctx context.Context, cfg broker.Config) (*fake, error) {
	cmd, err := child(ctx, brokerVariable, cfg)
	if err != nil {
		return nil, err
	}
	stdin, control, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer stdin.Close()
	cmd.Stdin, cmd.Stderr = stdin, os.Stderr
	stdout, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, errors.Join(err, control.Close())
	}
	f := &fake{control: control, cmd: cmd}
	line, err := bufio.NewReader(stdout).ReadString('\n')
	if err != nil {
		return nil, fmt.Errorf("kfake did not start: %w", errors.Join(err, f.stop()))
	}
	f.address = strings.TrimSpace(line)
	return f, nil
}

func (f *fake) stop() error { return errors.Join(f.control.Close(), f.cmd.Wait()) }

// runTrial runs s in a new process, which is the program at pawl for a Command.
// control is needed only by an Outage.
func runTrial(ctx context.Context, s trial.Spec, pawl string, control *os.File) (trial.Result, error) {
	ctx, cancel := context.WithTimeout(ctx, patience(s)+5*time.Second)
	defer cancel()
	cmd, err := child(ctx, trialVariable, s)
	if err != nil {
		return trial.Result{}, err
	}
	switch s.Kind { //nolint:exhaustive // the others need nothing more
	case trial.Command:
		cmd = exec.CommandContext(ctx, pawl, trial.CommandArgs(s)...)
	case trial.Outage:
		cmd.ExtraFiles = []*os.File{control}
	}
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	began := time.Now()
	if err := cmd.Run(); err != nil {
		return trial.Result{}, fmt.Errorf("%w: %s", errors.Join(err, ctx.Err()), bytes.TrimSpace(stderr.Bytes()))
	}
	elapsed, usage := time.Since(began), cmd.ProcessState.SysUsage().(*syscall.Rusage)

	// The command's exit status says that every line was acknowledged.
	r := trial.Result{Sent: s.Records, Records: s.Records, Allocations: -1, AllocatedBytes: -1, PeakRSS: trial.PeakRSS(usage)}
	if s.Kind != trial.Command {
		err = json.Unmarshal(stdout.Bytes(), &r)
	}
	if isRelay(s) { // only the outside of the command can be timed, so its rivals are timed alike
		r.Elapsed, r.CPU = elapsed, trial.CPUTime(usage)
	}
	return r, err
}

func isRelay(s trial.Spec) bool {
	return s.Kind == trial.Command || s.Kind == trial.Pipeline || s.Kind == trial.Bare
}
