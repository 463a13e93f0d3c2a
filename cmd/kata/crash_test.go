package main

import (
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/katacron/katacron/proto"
)

func TestEveryAcknowledgedWriteSurvivesKill9(t *testing.T) {
	t.Parallel()
	home := filepath.Join(t.TempDir(), "home")
	p, c := serve(t, home)
	observation := observations(t, c, 1)[0]
	acknowledged := map[proto.UID]bool{}
	var mu sync.Mutex
	for round := 1; round <= 5; round++ {
		goal := len(acknowledged) + 61*round
		var writers sync.WaitGroup
		for range 16 {
			writers.Go(func() {
				for {
					r, err := c.Project("fleet").Observe(t.Context(), proto.NewUID(time.Now()), observation)
					if err != nil {
						return
					}
					mu.Lock()
					acknowledged[r.Run.UID] = true
					if len(acknowledged) == goal {
						p.end(syscall.SIGKILL)
					}
					mu.Unlock()
				}
			})
		}
		writers.Wait()
		if len(acknowledged) < goal {
			t.Fatalf("round %d: writes failed before the kill, at %d of %d", round, len(acknowledged), goal)
		}

		p, c = serve(t, home)
		for uid := range acknowledged {
			if r, err := c.Project("fleet").Observe(t.Context(), uid, observation); err != nil || !r.Replayed {
				t.Fatalf("round %d: the acknowledged run %s is gone (%v)", round, uid, err)
			}
		}
		if result := must(c.Verify(t.Context())); !result.OK {
			t.Fatalf("round %d: %v", round, result.Problems)
		}
	}
}
