package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

type process struct {
	cmd    *exec.Cmd
	log    string
	exited chan struct{}
}

// start runs a program until the scenario ends.
func (b *bench) start(env []string, program string, args ...string) *process {
	cmd := exec.Command(program, args...) //nolint:gosec // the binary that the user names, or a peer
	p := &process{cmd: cmd, log: filepath.Join(b.tempDir(), "log"), exited: make(chan struct{})}
	log := must(os.Create(p.log))
	defer log.Close()
	p.cmd.Env = append([]string{"HOME=" + filepath.Dir(p.log)}, env...)
	p.cmd.Stdout = log
	p.cmd.Stderr = log
	check(p.cmd.Start())
	go func() { _ = p.cmd.Wait(); close(p.exited) }()
	b.cleanup(func() { p.end(syscall.SIGKILL) })
	return p
}

func (p *process) end(signal syscall.Signal) {
	_ = p.cmd.Process.Signal(signal) // it may have ended already
	<-p.exited
}

func (p *process) output() string { return string(must(os.ReadFile(p.log))) }

func (p *process) requireAlive() {
	select {
	case <-p.exited:
		require(false, "%s ended: %s", p.cmd.Path, p.output())
	default:
	}
}

// memory returns the anonymous resident memory in MiB, or 0 once the process has ended.
// That leaves out a database's mapped pages, which the kernel takes back at need.
func (p *process) memory() float64 { return memoryOf(p.cmd.Process.Pid) }

func memoryOf(pid int) float64 { return statusInMiB(pid, "RssAnon") }

// resident returns all of the resident memory in MiB, with the pages of the program and of its database.
func (p *process) resident() float64 { return statusInMiB(p.cmd.Process.Pid, "VmRSS") }

// highestResident returns the most that resident has been since the process started.
func (p *process) highestResident() float64 { return statusInMiB(p.cmd.Process.Pid, "VmHWM") }

func statusInMiB(pid int, field string) float64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := strings.Cut(string(status), field+":")
	var kibibytes float64
	_, _ = fmt.Sscan(rest, &kibibytes)
	return kibibytes / 1024
}

// peakMemory samples memory until the returned function is called, which gives the highest.
func (p *process) peakMemory() func() float64 {
	stop, result := make(chan struct{}), make(chan float64, 1)
	go func() {
		for peak := p.memory(); ; peak = max(peak, p.memory()) {
			select {
			case <-time.After(20 * time.Millisecond):
			case <-stop:
				result <- peak
				return
			}
		}
	}()
	return func() float64 { close(stop); return <-result }
}

// cpuTime returns the user and system time, from the process's own clock.
func (p *process) cpuTime() time.Duration {
	const schedulerClock = 2 // the kernel's CPUCLOCK_SCHED, which counts nanoseconds
	var used unix.Timespec
	check(unix.ClockGettime(int32(^p.cmd.Process.Pid<<3|schedulerClock), &used))
	return time.Duration(used.Nano())
}

// idle lets a process come to rest and then watches it. It returns its share of a core in percent, and its peak memory.
func (b *bench) idle(p *process) (percent, mebibytes float64) {
	const watched = 30 * time.Second
	b.sleep(10 * time.Second)
	before, peak := p.cpuTime(), p.peakMemory()
	b.sleep(watched)
	return 100 * float64(p.cpuTime()-before) / float64(watched), peak()
}
