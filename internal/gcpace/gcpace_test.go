package gcpace

import (
	"runtime"
	"runtime/metrics"
	"testing"
	"time"
)

func awaitPercent(t *testing.T, want uint64) {
	t.Helper()
	sample := []metrics.Sample{{Name: "/gc/gogc:percent"}}
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		runtime.GC()
		metrics.Read(sample)
		if sample[0].Value.Uint64() == want {
			return
		}
	}
	t.Fatalf("the collector's percentage stays at %d, want %d", sample[0].Value.Uint64(), want)
}

func TestALargeHeapGetsLessRoomUntilItShrinks(t *testing.T) {
	t.Setenv("GOGC", "")
	Start()
	awaitPercent(t, mostPercent)
	held := make([]byte, 2*wantedRoom)
	awaitPercent(t, leastPercent)
	runtime.KeepAlive(held)
	awaitPercent(t, mostPercent)
}
