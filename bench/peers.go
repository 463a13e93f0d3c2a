package main

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	etcd "go.etcd.io/etcd/client/v3"
	"go.temporal.io/api/enums/v1"
	"go.temporal.io/api/workflowservice/v1"
	temporal "go.temporal.io/sdk/client"
	"go.uber.org/zap"

	"github.com/katacron/katacron/proto"
)

// hasPeer reports whether a peer is to be measured, and says so if not.
func hasPeer(program string) bool {
	_, err := exec.LookPath(program)
	if err != nil && *peers {
		fmt.Printf("  (%s is not on the PATH, and is left out)\n", program)
	}
	return err == nil && *peers
}

func freePort() string {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
}

// etcdPuts starts one etcd member with its defaults, and returns a round of n puts of 1 KB under new keys.
func (b *bench) etcdPuts(clients, n int) func() float64 {
	url, peerURL := "http://127.0.0.1:"+freePort(), "http://127.0.0.1:"+freePort()
	p := b.start(nil, "etcd", "--data-dir", b.tempDir(), "--listen-client-urls", url, "--advertise-client-urls", url,
		"--listen-peer-urls", peerURL, "--initial-advertise-peer-urls", peerURL,
		"--initial-cluster", "default="+peerURL)
	c := must(etcd.New(etcd.Config{Endpoints: []string{url}, Logger: zap.NewNop()}))
	b.cleanup(func() { _ = c.Close() })
	b.await("etcd", 0, func() bool {
		p.requireAlive()
		ctx, cancel := context.WithTimeout(b.ctx, time.Second)
		defer cancel()
		return etcdPut(ctx, c) == nil
	})
	return func() float64 { return rate(clients, n, func(int) error { return etcdPut(b.ctx, c) }) }
}

var etcdValue = strings.Repeat("x", 1024)

func etcdPut(ctx context.Context, c *etcd.Client) error {
	_, err := c.Put(ctx, proto.NewUID(time.Now()).String(), etcdValue)
	return err
}

// scheduler is Temporal's development server, with its defaults and SQLite on disk. No worker is
// attached: an occurrence counts as delivered when its workflow has been started.
type scheduler struct {
	*process
	temporal.Client
	ctx context.Context
}

func (b *bench) startTemporal() *scheduler {
	port := freePort()
	p := b.start(nil, "temporal", "server", "start-dev", "--headless", "--log-level", "error",
		"--ip", "127.0.0.1", "--port", port, "--db-filename", filepath.Join(b.tempDir(), "temporal.db"))
	s := &scheduler{ctx: b.ctx, process: p}
	b.await("temporal", 200*time.Millisecond, func() bool {
		s.requireAlive()
		var err error
		opts := temporal.Options{HostPort: "127.0.0.1:" + port, Logger: slog.New(slog.DiscardHandler)}
		s.Client, err = temporal.DialContext(b.ctx, opts)
		return err == nil
	})
	b.cleanup(s.Close)
	b.await("temporal's namespace", 200*time.Millisecond, func() bool { _, err := s.started(); return err == nil })
	return s
}

// create makes n schedules, and returns how many it made a second.
func (s *scheduler) create(n int, spec func(i int) string, backfill ...temporal.ScheduleBackfill) float64 {
	return rate(manyClients, n, func(i int) error {
		id := proto.NewUID(time.Now()).String()
		_, err := s.ScheduleClient().Create(s.ctx, temporal.ScheduleOptions{
			ID: id, Spec: temporal.ScheduleSpec{CronExpressions: []string{spec(i)}}, ScheduleBackfill: backfill,
			Action:  &temporal.ScheduleWorkflowAction{ID: id, Workflow: "review", TaskQueue: "reviews"},
			Overlap: enums.SCHEDULE_OVERLAP_POLICY_ALLOW_ALL,
		})
		return err
	})
}

func (s *scheduler) started() (int64, error) {
	req := &workflowservice.CountWorkflowExecutionsRequest{Query: "WorkflowType = 'review'"}
	res, err := s.CountWorkflow(s.ctx, req)
	return res.GetCount(), err
}

func cronHalfADayAway(i int) string { return halfADayAway(i).Cron }

// temporalAtOnce returns how long after one instant the last of n schedules has started its workflow.
func (b *bench) temporalAtOnce(n int) time.Duration {
	s := b.startTemporal()
	due := time.Now().UTC().Add(time.Minute).Truncate(time.Second)
	s.create(n, func(int) string { return fmt.Sprintf("%d %d %d * * * *", due.Second(), due.Minute(), due.Hour()) })
	require(time.Now().Before(due), "temporal's schedules were not made before they were due")
	b.sleep(time.Until(due))
	b.await("temporal's workflows", 250*time.Millisecond, func() bool { return must(s.started()) >= int64(n) })
	return time.Since(due)
}

// temporalCatchUp returns the rate at which one schedule works through a backfill, over its first twenty seconds.
func (b *bench) temporalCatchUp(occurrences int) float64 {
	const watched = 20 * time.Second
	s, now := b.startTemporal(), time.Now()
	backfill := temporal.ScheduleBackfill{Start: now.Add(-time.Duration(occurrences) * time.Minute), End: now}
	s.create(1, func(int) string { return "* * * * *" }, backfill)
	b.sleep(watched)
	return float64(must(s.started())) / watched.Seconds()
}
