package trial

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/pprof"
	"strings"
	"syscall"
	"time"
)

// meter fills in a Result with what the process uses between start and stop.
type meter struct {
	Result
	cpuProfile, heapProfile string
	err                     error // trouble with measuring, not with the run

	profile *os.File
	began   time.Time
	cpu     time.Duration
	memory  runtime.MemStats
}

func (m *meter) start() {
	if m.cpuProfile != "" {
		var err error
		if m.profile, err = os.Create(m.cpuProfile); err == nil {
			err = pprof.StartCPUProfile(m.profile)
		}
		m.note(err)
	}
	runtime.ReadMemStats(&m.memory)
	m.cpu, m.began = CPUTime(m.usage()), time.Now()
}

func (m *meter) stop() {
	m.Elapsed, m.CPU = time.Since(m.began), CPUTime(m.usage())-m.cpu
	var now runtime.MemStats
	runtime.ReadMemStats(&now)
	m.Allocations, m.AllocatedBytes = int64(now.Mallocs-m.memory.Mallocs), int64(now.TotalAlloc-m.memory.TotalAlloc)
	m.PeakRSS = m.ownPeakRSS()
	if m.profile != nil {
		pprof.StopCPUProfile()
		m.note(m.profile.Close())
	}
	m.profileHeap()
}

// profileHeap writes the heap profile, if one is wanted and not yet written.
func (m *meter) profileHeap() {
	if m.heapProfile == "" {
		return
	}
	f, err := os.Create(m.heapProfile)
	if err == nil {
		runtime.GC() // a profile is as of the last collection
		err = errors.Join(pprof.WriteHeapProfile(f), f.Close())
	}
	m.note(err)
	m.heapProfile = ""
}

func (m *meter) note(err error) { m.err = errors.Join(m.err, err) }

func (m *meter) usage() *syscall.Rusage {
	var u syscall.Rusage
	m.note(syscall.Getrusage(syscall.RUSAGE_SELF, &u))
	return &u
}

// ownPeakRSS prefers /proc, because Linux starts getrusage's figure at the parent's.
func (m *meter) ownPeakRSS() int64 {
	status, _ := os.ReadFile("/proc/self/status")
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	var kib int64
	if _, err := fmt.Sscan(rest, &kib); err != nil {
		return PeakRSS(m.usage())
	}
	return kib << 10
}

// CPUTime is the user and system time in u.
func CPUTime(u *syscall.Rusage) time.Duration {
	return time.Duration(u.Utime.Nano() + u.Stime.Nano())
}

// PeakRSS is the largest resident set in u, in bytes.
func PeakRSS(u *syscall.Rusage) int64 {
	unit := int64(1 << 10)
	if runtime.GOOS == "darwin" {
		unit = 1
	}
	return unit * int64(u.Maxrss) //nolint:unconvert // 32 bits on some systems
}
