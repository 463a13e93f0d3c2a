package daemon

import (
	"context"
	"path/filepath"
	"time"

	"github.com/katacron/katacron/internal/daemon/home"
	"github.com/katacron/katacron/internal/runner/outbox"
	"github.com/katacron/katacron/internal/runner/outbox/remote"
	"github.com/katacron/katacron/proto/client"
)

const spoolEvery = 2 * time.Second

// drainSpool takes in what `kata cron wrap` left, until ctx ends. It goes
// through the API, so that evidence meets the same rules whichever way it comes.
func drainSpool(ctx context.Context, cfg *Config, rt home.Runtime, token string) {
	logger, dir := cfg.Logger.Named("spool"), outbox.In(string(cfg.Home))
	c, err := client.New(client.Options{URL: rt.URL, Token: token, TLS: rt.Pinned(), AllowInsecure: true})
	if err != nil {
		logger.Error("cannot drain the spool", "error", err)
		return
	}
	defer c.Close()
	var lastErr string
	for tick := time.Tick(spoolEvery); ; {
		err := dir.Drain(ctx, remote.Daemon(c), []string{"", rt.URL}, func(path string, reason error) {
			logger.Warn("set a record aside", "file", filepath.Base(path), "in", dir.Refused(), "reason", reason)
		})
		if err == nil {
			lastErr = ""
		} else if ctx.Err() == nil && err.Error() != lastErr {
			lastErr = err.Error()
			logger.Error("cannot drain the spool", "error", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
	}
}
