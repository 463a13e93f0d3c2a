package idlemem

import (
	"runtime/debug"
	"runtime/metrics"
	"syscall"
	"time"
)

const (
	checkEvery = 10 * time.Second
	// A process is idle if it uses less CPU than this between two checks, which is half a percent of a core.
	idleCPU = checkEvery / 200
	// These leave room for what an idle process needs, so that it does not hand back the same pages at each check.
	keptSpareHeap = 1 << 20
	keptBinary    = 16 << 20
)

// Watch releases memory whenever the process has been idle for a while. It never returns.
func Watch() {
	segments, _ := binarySegments() // without /proc there are none, and only the heap is released
	before := cpuTime()
	for range time.Tick(checkEvery) {
		now := cpuTime()
		if now-before < idleCPU {
			releaseHeap()
			releaseSegments(segments, keptBinary)
		}
		before = now
	}
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it fails only for a wrong argument
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// releaseHeap collects garbage and returns the free pages, if there is enough to gain. A collection's cost grows with
// the live heap, so the gain must too.
func releaseHeap() {
	samples := []metrics.Sample{
		{Name: "/gc/heap/live:bytes"},
		{Name: "/memory/classes/heap/objects:bytes"},
		{Name: "/memory/classes/heap/free:bytes"},
	}
	metrics.Read(samples)
	live, held := samples[0].Value.Uint64(), samples[1].Value.Uint64()+samples[2].Value.Uint64()
	if held > live+max(live/2, keptSpareHeap) {
		debug.FreeOSMemory()
	}
}
