package proto_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/katacron/katacron/proto"
)

func TestDelaysGrowByTheBackoffUpToTheirLimit(t *testing.T) {
	for policy, want := range map[proto.RetryPolicy]string{
		{}:                                 "[250ms 500ms 1s 30s]",
		{Backoff: 1}:                       "[250ms 250ms 250ms 250ms]",
		{DelaySeconds: 300}:                "[5m0s 5m0s 5m0s 5m0s]",
		{DelaySeconds: 60, Backoff: 3}:     "[1m0s 3m0s 9m0s 24h0m0s]",
		{DelaySeconds: 86400, Backoff: 10}: "[24h0m0s 24h0m0s 24h0m0s 24h0m0s]",
	} {
		got := []time.Duration{policy.DelayAfter(1), policy.DelayAfter(2), policy.DelayAfter(3), policy.DelayAfter(100)}
		if fmt.Sprint(got) != want {
			t.Errorf("%+v: got %v, want %s", policy, got, want)
		}
	}
}

func TestLongestRunCoversEveryAttemptAndDelay(t *testing.T) {
	retries := proto.RunnerOptions{Retries: 2, RetryDelaySeconds: 100, RetryBackoff: 2}
	for want, job := range map[int64]proto.JobDefinition{
		0:                       {Runner: retries},
		60:                      {TimeoutSeconds: new(int64(60))},
		3*60 + 100 + 200 + 2*10: {TimeoutSeconds: new(int64(60)), Runner: retries},
		9_000_000_000:           {TimeoutSeconds: new(int64(9_000_000_000)), Runner: retries},
	} {
		if got := job.LongestRun(); got != time.Duration(want)*time.Second {
			t.Errorf("got %v, want %d seconds", got, want)
		}
	}
}
