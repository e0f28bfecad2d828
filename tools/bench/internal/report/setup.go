package report

import (
	"cmp"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"strings"
	"time"

	"github.com/pawl/pawl/internal/testsupport/kafkatest"
)

// Setup says how and where a report was measured.
type Setup struct {
	Command, Hardware, Software string
	Began                       time.Time
	Took                        time.Duration
}

// DescribeSetup describes this machine and this build, as of now.
func DescribeSetup(args []string) Setup {
	hardware := fmt.Sprintf("%s, %d cores", cmp.Or(procField("cpuinfo", "model name"), runtime.GOARCH), runtime.NumCPU())
	var kib float64
	if _, err := fmt.Sscan(procField("meminfo", "MemTotal"), &kib); err == nil {
		hardware += fmt.Sprintf(", %.0f GiB", kib/(1<<20))
	}
	if load, err := os.ReadFile("/proc/loadavg"); err == nil {
		minute, _, _ := strings.Cut(string(load), " ")
		hardware += "; load average " + minute + " at the start"
	}

	software := []string{runtime.Version() + " " + runtime.GOOS + "/" + runtime.GOARCH}
	names := map[string]string{
		"github.com/IBM/sarama": "sarama", "github.com/twmb/franz-go": "franz-go", "github.com/segmentio/kafka-go": "kafka-go",
	}
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, dep := range build.Deps {
			if name := names[dep.Path]; name != "" {
				software = append(software, name+" "+dep.Version)
			}
		}
	}
	return Setup{
		Command:  strings.Join(append([]string{"go run -C tools/bench ."}, args...), " "),
		Hardware: hardware,
		Software: strings.Join(append(software, "Apache Kafka "+kafkatest.Version()), ", "),
		Began:    time.Now(),
	}
}

// procField returns the first value of that name in a file of /proc, or "".
func procField(file, name string) string {
	content, _ := os.ReadFile("/proc/" + file)
	for line := range strings.Lines(string(content)) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == name {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

func (s Setup) text() string {
	return fmt.Sprintf("- Command: `%s`, which took %v on %s\n- Hardware: %s\n- Software: %s\n",
		s.Command, s.Took.Round(time.Second), s.Began.UTC().Format(time.DateOnly), s.Hardware, s.Software)
}
