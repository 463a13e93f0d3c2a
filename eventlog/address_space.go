package eventlog

import (
	"fmt"
	"math/bits"
	"os"
	"syscall"

	"github.com/katacron/katacron/proto"
)

const (
	// mapSize is address space, not memory: 32 GiB, or 256 MiB where addresses have 32 bits.
	// A file that outgrows its map must wait for every reader to remap it.
	mapSize = 1 << (28 + 7*(bits.UintSize/64))
	// A limit on address space that is at least this high counts as none.
	noAddressLimit = 16 * mapSize
	// No map takes the last of a limit, since Go ends a process whose heap cannot grow.
	heapReserve = 256 << 20
	// bbolt rounds a map up to a power of two, or from this size on to a multiple of it.
	mapStep = 1 << 30
)

// fileMap is how a file is mapped into memory.
type fileMap struct {
	size int64
	// addressLimit is the process's limit on address space, or zero. Under a limit the map never grows: bbolt drops
	// a map before it asks for a larger one, and can no longer read the file if that is refused.
	addressLimit int64
}

// planMap gives a file the whole of mapSize if there is no limit. Under a limit, a file that is written gets half
// of what is spare to grow into, which leaves the other half for the heap and for other files.
func planMap(path string, readOnly bool) (fileMap, error) {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_AS, &limit); err != nil || limit.Cur >= noAddressLimit {
		return fileMap{size: mapSize}, err
	}
	var fileSize int64
	if info, err := os.Stat(path); err == nil { // otherwise the file is new, or opening it gives the cause
		fileSize = info.Size()
	}
	m := fileMap{size: roundMapUp(max(fileSize, 2*growthStep)), addressLimit: int64(limit.Cur)}
	taken := addressSpaceInUse() + heapReserve
	if needed := taken + m.size; needed > m.addressLimit {
		return m, proto.Errorf(proto.CodeStorageFull,
			"%s cannot be opened under %s: it needs a limit of at least %d MiB", path, m.limitText(), needed>>20+1).
			WithHint("raise the limit; the file is unchanged")
	}
	if !readOnly {
		m.size = max(m.size, roundMapDown(fileSize+(m.addressLimit-taken-fileSize)/2))
	}
	return m, nil
}

func roundMapDown(size int64) int64 {
	if size >= mapStep {
		return size - size%mapStep
	}
	return 1 << (bits.Len64(uint64(size)) - 1)
}

func roundMapUp(size int64) int64 {
	down := roundMapDown(size)
	if down == size {
		return size
	}
	return down + min(down, mapStep)
}

// addressSpaceInUse returns zero on a system other than Linux, which has no such file.
func addressSpaceInUse() int64 {
	var pages int64
	statm, _ := os.ReadFile("/proc/self/statm")
	_, _ = fmt.Sscan(string(statm), &pages)
	return pages * int64(os.Getpagesize())
}

// MaxFileSize returns the size beyond which a limit on address space keeps the file from growing, or zero.
func (l *Log) MaxFileSize() int64 { return int64(l.fileMap.maxFileSize()) }

// maxFileSize returns zero if the file may grow without bound.
func (m fileMap) maxFileSize() int {
	if m.addressLimit == 0 {
		return 0
	}
	return int(m.size)
}

func (m fileMap) limitText() string {
	return fmt.Sprintf("this process's address-space limit of %d MiB (ulimit -v, or LimitAS under systemd)",
		m.addressLimit>>20)
}

func (m fileMap) errOutgrown() error {
	return proto.Errorf(proto.CodeStorageFull,
		"the database has filled the %d MiB that it can have under %s, so the write was not taken",
		m.size>>20, m.limitText()).
		WithHint("raise the limit and start again; all that was written before is kept")
}
