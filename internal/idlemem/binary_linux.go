package idlemem

import (
	"encoding/binary"
	"os"
	"reflect"
	"slices"
	"syscall"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// pieceSize is the most that one fault brings back after a release. Linux would map 64 KiB around it, or all of the
// page cache's folio, up to 2 MiB, and the few functions that an idle process runs would bring most of the binary back.
var pieceSize = uintptr(max(32<<10, os.Getpagesize()))

// These are the bits of an entry in /proc/PID/pagemap.
const (
	pagePresent = 1 << 63
	pageSwapped = 1 << 62
	pageOfFile  = 1 << 61
)

// segment is a read-only range of addresses that maps a file.
type segment struct {
	start, end uintptr
	entries    []byte // a buffer for its part of the page map, so that a check makes no garbage
}

func newSegment(start, end uintptr) segment {
	return segment{start, end, make([]byte, int(end-start)/os.Getpagesize()*8)}
}

// binarySegments returns the code and the constants of this program.
func binarySegments() ([]segment, error) {
	self, err := procfs.Self()
	if err != nil {
		return nil, err
	}
	all, err := self.ProcMaps()
	if err != nil {
		return nil, err
	}
	code := reflect.ValueOf(newSegment).Pointer()
	own := all[slices.IndexFunc(all, func(m *procfs.ProcMap) bool { return m.StartAddr <= code && code < m.EndAddr })]
	var segments []segment
	for _, m := range all {
		if m.Inode != 0 && m.Inode == own.Inode && m.Dev == own.Dev && !m.Perms.Write {
			segments = append(segments, newSegment(m.StartAddr, m.EndAddr))
		}
	}
	return segments, nil
}

// releaseSegments unmaps the segments' pages, if they come to more than kept bytes. The pages stay in the page cache
// for as long as the machine has room, so the next use of one costs a minor fault. That is safe after an upgrade too,
// since a mapping keeps its file.
func releaseSegments(segments []segment, kept int) {
	pagemap, err := os.Open("/proc/self/pagemap")
	if err != nil {
		return
	}
	defer pagemap.Close()
	var clean []segment
	total := 0
	for _, s := range segments {
		if resident, ok := s.cleanBytes(pagemap); ok {
			clean = append(clean, s)
			total += resident
		}
	}
	if total > kept {
		for _, s := range clean {
			s.release()
		}
	}
}

// cleanBytes returns how much of the segment is resident. It reports false unless every page is as the file has it:
// a relocation or a breakpoint makes a private copy, which a release would lose.
func (s segment) cleanBytes(pagemap *os.File) (resident int, ok bool) {
	pageSize := os.Getpagesize()
	if _, err := pagemap.ReadAt(s.entries, int64(s.start)/int64(pageSize)*8); err != nil {
		return 0, false
	}
	for entry := range slices.Chunk(s.entries, 8) {
		switch page := binary.NativeEndian.Uint64(entry); {
		case page&(pagePresent|pageSwapped) == 0:
		case page&pageOfFile == 0:
			return 0, false
		default:
			resident += pageSize
		}
	}
	return resident, true
}

func (s segment) release() {
	// A fault maps nothing beyond its own mapping, and a flag on every other piece makes each a mapping of its own.
	// This flag changes nothing else, since a core dump leaves these pages out anyway.
	for piece := s.start + pieceSize; piece < s.end; piece += 2 * pieceSize {
		advise(piece, min(piece+pieceSize, s.end), unix.MADV_DONTDUMP)
	}
	advise(s.start, s.end, unix.MADV_DONTNEED)
}

// advise ignores a refusal, such as that for locked memory, after which the pages just stay.
func advise(start, end, advice uintptr) {
	_, _, _ = syscall.Syscall(syscall.SYS_MADVISE, start, end-start, advice)
}
