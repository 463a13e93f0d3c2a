package idlemem

import (
	"bytes"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

const fileSize = 4 << 20

// mapFile maps a new file as the binary is mapped, and makes all of it resident.
func mapFile(t *testing.T) ([]byte, segment) {
	path, content := filepath.Join(t.TempDir(), "file"), bytes.Repeat([]byte("x"), fileSize)
	must(0, os.WriteFile(path, content, 0o600))
	file := must(os.Open(path))
	defer file.Close()
	data := must(unix.Mmap(int(file.Fd()), 0, fileSize, unix.PROT_READ, unix.MAP_PRIVATE))
	t.Cleanup(func() { must(0, unix.Munmap(data)) })
	if !bytes.Equal(data, content) {
		t.Fatal("the mapping differs from its file")
	}
	start := reflect.ValueOf(data).Pointer()
	return data, newSegment(start, start+fileSize)
}

func resident(t *testing.T, s segment) int {
	pagemap, err := os.Open("/proc/self/pagemap")
	if err != nil {
		t.Skipf("this system has no page map: %v", err)
	}
	defer pagemap.Close()
	size, _ := s.cleanBytes(pagemap)
	return size
}

func TestPagesBeyondTheAllowanceAreReleasedAndComeBackAPieceAtATime(t *testing.T) {
	data, s := mapFile(t)
	releaseSegments([]segment{s}, fileSize)
	if got := resident(t, s); got != fileSize {
		t.Errorf("%d bytes are resident, though all were within the allowance", got)
	}
	releaseSegments([]segment{s}, fileSize/2)
	if got := resident(t, s); got != 0 {
		t.Errorf("%d bytes are resident after a release", got)
	}
	if data[fileSize/2] != 'x' {
		t.Error("a released page came back with other content")
	}
	if got := resident(t, s); got == 0 || got > int(pieceSize) {
		t.Errorf("reading one byte made %d resident", got)
	}
}

func TestAPageThatDiffersFromItsFileIsKept(t *testing.T) {
	data, s := mapFile(t)
	must(0, unix.Mprotect(data, unix.PROT_READ|unix.PROT_WRITE))
	data[fileSize-1] = 'y'
	must(0, unix.Mprotect(data, unix.PROT_READ))
	releaseSegments([]segment{s}, 0)
	if data[fileSize-1] != 'y' {
		t.Error("the release undid a change")
	}
}

var variable = 1

func TestTheBinarysSegmentsHoldCodeAndConstantsAndNoVariable(t *testing.T) {
	segments := must(binarySegments())
	holds := func(value any) bool {
		address := uintptr(reflect.ValueOf(value).UnsafePointer())
		return slices.ContainsFunc(segments, func(s segment) bool { return s.start <= address && address < s.end })
	}
	code, constant, writable := holds(Watch), holds("a constant"), holds(&variable)
	if !code || !constant || writable {
		t.Errorf("code: %t, a constant: %t, a variable: %t", code, constant, writable)
	}
}

func metric(name string) uint64 {
	sample := []metrics.Sample{{Name: name}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

func TestGarbageIsReleasedOnlyWhenItIsLargeBesideTheLiveHeap(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	const size = 16 << 20
	live := make([]byte, size)
	debug.FreeOSMemory()
	collections := metric("/gc/cycles/total:gc-cycles")

	runtime.KeepAlive(make([]byte, size/4))
	releaseHeap()
	if metric("/gc/cycles/total:gc-cycles") != collections {
		t.Error("a large heap was collected for a small gain")
	}

	runtime.KeepAlive(make([]byte, size))
	released := metric("/memory/classes/heap/released:bytes")
	releaseHeap()
	if after := metric("/memory/classes/heap/released:bytes"); after < released+size {
		t.Errorf("the released heap went from %d bytes to %d", released, after)
	}
	runtime.KeepAlive(live)
}
