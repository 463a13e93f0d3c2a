package daemon_test

import (
	"strings"
	"testing"
	"time"

	"filippo.io/age"

	"github.com/katacron/katacron/backup"
	"github.com/katacron/katacron/backup/place/s3test"
	"github.com/katacron/katacron/internal/daemon/daemontest"
)

func startS3(t *testing.T) *s3test.Server {
	server := s3test.Start()
	t.Cleanup(server.Close)
	for name, value := range server.Env() {
		t.Setenv(name, value)
	}
	return server
}

func TestPlaceThatStopsWorkingShowsBeforeTheNextBackup(t *testing.T) {
	server := startS3(t)
	d := backingUp(t, backup.Schedule{Dir: "s3://" + s3test.Bucket, WithoutKeys: true})
	first := awaitBackup(t, d, "")
	server.SetFault(s3test.Revoked)
	d.Advance(time.Hour)
	daemontest.Eventually(t, "the failure shows", func() bool {
		return strings.Contains(d.Get("status").Raw("backup.last_error"), "refused the credentials")
	})
	server.SetFault(s3test.None)
	daemontest.Eventually(t, "the failure ends", func() bool { return d.Get("status").Raw("backup.last_error") == "" })
	if keys := server.Keys(); len(keys) != 1 || !strings.HasSuffix(first, keys[0]) {
		t.Errorf("the bucket holds %v", keys)
	}
}

func TestBackupToAPostQuantumKeyIsReadBack(t *testing.T) {
	t.Parallel()
	identity, err := age.GenerateHybridIdentity()
	succeed(t, err)
	schedule := backup.Schedule{Dir: t.TempDir(), Recipients: []string{identity.Recipient().String()}}
	path := awaitBackup(t, backingUp(t, schedule), "")
	if rehearse(t, path, identity).Key == "" {
		t.Error("the backup holds no key")
	}
}
