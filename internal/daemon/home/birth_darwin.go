package home

import "golang.org/x/sys/unix"

// birthOf returns when a file was created, in nanoseconds, or zero if that is not known.
func birthOf(path string) int64 {
	var stat unix.Stat_t
	if unix.Stat(path, &stat) != nil {
		return 0
	}
	return stat.Btim.Nano()
}
