package supervisor

import (
	"bytes"
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// ownProgram returns the very program that is running, even if an upgrade has replaced its file.
func ownProgram() (string, error) {
	const link = "/proc/self/exe"
	_, err := os.Stat(link)
	return link, err
}

// becomeSupervisor has every descendant whose parent ends become this process's child, however it detached.
func becomeSupervisor() error {
	// The name is for people. It leaves out "kata", so that `pkill kata` stops daemons and runners but no run.
	_ = os.WriteFile("/proc/self/comm", []byte("run-supervisor"), 0o600)
	return unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
}

// hasOrphans reports whether the tree has processes that descend from no child. Here it cannot.
func hasOrphans() bool { return false }

func supervisedProcesses() []processEntry {
	return withDescendants(listProcesses(), func(p processEntry) bool { return p.pid == os.Getpid() })
}

// listProcesses returns none if /proc is that of another PID namespace, whose numbers are not this one's.
func listProcesses() (all []processEntry) {
	if self, _ := os.Readlink("/proc/self"); self != strconv.Itoa(os.Getpid()) {
		return nil
	}
	entries, _ := os.ReadDir("/proc") // whoever waits for a process asks again
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		stat, _ := os.ReadFile("/proc/" + entry.Name() + "/stat") // it may have ended
		// The fields follow the program's name, which is in parentheses and may hold anything.
		fields := stat[bytes.LastIndexByte(stat, ')')+1:]
		p, state := processEntry{pid: pid}, ""
		if _, err := fmt.Sscan(string(fields), &state, &p.parent, &p.group); err == nil {
			all = append(all, p)
		}
	}
	return all
}

// environmentOf returns the variables that a process started with, each ended by a zero byte. There are none for
// a process that has ended, or is another user's.
func environmentOf(pid int) []byte {
	environment, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid))
	return environment
}
