package backup_test

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/katacron/katacron/backup"
	"github.com/katacron/katacron/backup/place/s3test"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/daemon/daemontest"
)

func newDailyScheduler(t *testing.T, store *fold.Store, dir string) *backup.Scheduler {
	t.Helper()
	scheduler, err := backup.NewScheduler(t.Context(), store, backup.SchedulerOptions{
		Schedule:   backup.Schedule{Dir: dir, Cron: "@daily", Keep: 1},
		Timezone:   "UTC",
		Files:      func() backup.Files { return backup.Files{} },
		ScratchDir: t.TempDir(),
		FirstRetry: time.Hour,
		Logger:     hclog.NewNullLogger(),
	})
	succeed(t, err)
	return scheduler
}

func TestStalledUploadHoldsNoTransaction(t *testing.T) {
	server := s3test.Start()
	defer server.Close()
	for name, value := range server.Env() {
		t.Setenv(name, value)
	}
	// The backup must be larger than all the buffers between the database and the server.
	d, noise := start(t, "p"), make([]byte, 45<<10)
	for i := range 250 {
		rand.Read(noise)
		d.Do("POST projects/p/issues", `{"title":"%d","body":%q}`, i, base64.StdEncoding.EncodeToString(noise))
	}
	d.Stop()

	server.SetFault(s3test.StallUploads)
	finished := make(chan error, 1)
	// WithStore closes the database, which waits for every transaction.
	succeed(t, d.Config.Home.WithStore(t.Context(), func(store *fold.Store) error {
		scheduler := newDailyScheduler(t, store, "s3://"+s3test.Bucket)
		go func() {
			_, err := scheduler.Chore().Run(t.Context())
			finished <- err
		}()
		daemontest.Eventually(t, "the upload begins", func() bool { return len(server.Unfinished()) > 0 })
		return nil
	}))
	server.SetFault(s3test.None)
	succeed(t, <-finished)
	if keys := server.Keys(); len(keys) != 1 {
		t.Errorf("the bucket holds %v", keys)
	}
}

func TestBackupThatAStopCutsShortIsNotShownAsFailed(t *testing.T) {
	d := start(t, "p")
	d.Stop()
	succeed(t, d.Config.Home.WithStore(t.Context(), func(store *fold.Store) error {
		scheduler := newDailyScheduler(t, store, t.TempDir())
		stopped, stop := context.WithCancel(t.Context())
		stop()
		_, err := scheduler.Chore().Run(stopped)
		if status := scheduler.Status(); err == nil || status.LastError != "" {
			t.Errorf("the backup ends with %v, and its status is %+v", err, status)
		}
		return nil
	}))
}
