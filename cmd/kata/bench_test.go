package main

import (
	"encoding/binary"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/katacron/katacron/proto"
)

// BenchmarkBareBoltCommit is the floor: one key in each fsynced commit, and nothing else.
func BenchmarkBareBoltCommit(b *testing.B) {
	db := must(bolt.Open(filepath.Join(b.TempDir(), "bare.db"), 0o600, nil))
	defer db.Close()
	value := make([]byte, 600) // about one observation's event
	for n := uint64(0); b.Loop(); n++ {
		if err := db.Update(func(tx *bolt.Tx) error {
			return must(tx.CreateBucketIfNotExists([]byte("log"))).Put(binary.BigEndian.AppendUint64(nil, n), value)
		}); err != nil {
			b.Fatal(err)
		}
	}
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "commits/s")
}

// BenchmarkDurableObservations records new runs of 100 jobs over HTTP, in a
// daemon process that shares the machine with its clients.
func BenchmarkDurableObservations(b *testing.B) {
	for _, clients := range []int{1, 32} {
		b.Run(fmt.Sprintf("clients=%d", clients), func(b *testing.B) {
			_, c := serve(b, filepath.Join(b.TempDir(), "home"))
			all := observations(b, c, 100)
			var sent atomic.Int64
			var wg sync.WaitGroup
			b.ResetTimer()
			for range clients {
				wg.Go(func() {
					for n := sent.Add(1); n <= int64(b.N); n = sent.Add(1) {
						if _, err := c.Project("fleet").Observe(b.Context(), proto.NewUID(time.Now()), all[n%100]); err != nil {
							b.Error(err)
							return
						}
					}
				})
			}
			wg.Wait()
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "observations/s")
		})
	}
}
