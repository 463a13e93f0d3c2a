package supervisor

import (
	"os"

	"golang.org/x/sys/unix"
)

// macOS gives a process whose parent has ended to launchd, and has no way to ask for it instead. So the tree is
// what is in the supervisor's session, and what still descends from that.

const zombieState = 5 // SZOMB in sys/proc.h

func ownProgram() (string, error) { return os.Executable() }

func becomeSupervisor() error { return nil }

// hasOrphans reports whether the tree has processes that descend from no child, given that there is no child.
func hasOrphans() bool { return len(supervisedProcesses()) > 0 }

func supervisedProcesses() []processEntry {
	return withDescendants(listProcesses(), func(p processEntry) bool {
		session, err := unix.Getsid(p.pid)
		return err == nil && session == os.Getpid()
	})
}

func listProcesses() (all []processEntry) {
	processes, _ := unix.SysctlKinfoProcSlice("kern.proc.all") // whoever waits for a process asks again
	for i := range processes {
		if p := &processes[i]; p.Proc.P_stat != zombieState {
			all = append(all, processEntry{int(p.Proc.P_pid), int(p.Eproc.Ppid), int(p.Eproc.Pgid)})
		}
	}
	return all
}

// environmentOf returns the arguments and the variables that a process started with, each ended by a zero byte.
// There are none for a process that has ended, or is another user's.
func environmentOf(pid int) []byte {
	environment, _ := unix.SysctlRaw("kern.procargs2", pid)
	return environment
}
