// Package gcpace sets how much garbage the process may hold before it is collected.
//
// The state is in the file, so the live heap is often a few MiB, and at Go's default a busy daemon would collect it
// hundreds of times a second. But a hub holds some 50 KiB for each connection, and must not take several times that.
package gcpace

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// The room for garbage is wantedRoom, within these percentages of what is live.
const (
	wantedRoom                = 64 << 20
	leastPercent, mostPercent = 60, 300
)

// Start paces the collector from now on, unless GOGC does.
func Start() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(mostPercent)
		adjustAfterNextCycle(mostPercent)
	}
}

func percentFor(liveBytes uint64) int {
	return int(min(max(100*wantedRoom/max(liveBytes, 1), leastPercent), mostPercent))
}

func adjustAfterNextCycle(current int) {
	// The object holds a pointer, since the runtime may never free a small one without any on its own.
	runtime.AddCleanup(new(*byte), adjust, current)
}

func adjust(current int) {
	// The runtime takes its percentage of the stacks too.
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}}
	metrics.Read(samples)
	percent := percentFor(samples[0].Value.Uint64() + samples[1].Value.Uint64())
	if percent != current { // setting it stops the world
		debug.SetGCPercent(percent)
	}
	adjustAfterNextCycle(percent)
}
