package api

import (
	"errors"
	"io"
	"net/http"
	"os"
	"strconv"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/katacron/katacron/backup"
	"github.com/katacron/katacron/internal/durable"
	"github.com/katacron/katacron/proto"
)

const (
	mediaJSONLines = "application/jsonl"
	// An export takes the room of a whole backup until its reader is done, and a verification that of a database.
	maxCopies = 4
	// A reader must take this much in every exportStall, which leaves time for one that is paused for a while.
	exportPiece = 256 << 10
	exportStall = 10 * time.Minute
)

func (s *server) backupRoutes() {
	params := []*huma.Param{
		query(huma.TypeBoolean, "with_keys", "Include the federation key. Needs an admin token for the whole daemon that does not expire."),
		query(huma.TypeBoolean, "with_config", "Include the daemon's settings. Needs the same."),
	}
	copies := make(chan struct{}, maxCopies)
	copying := func(work func() error) error {
		select {
		case copies <- struct{}{}:
			defer func() { <-copies }()
			return work()
		default:
			return proto.Errorf(proto.CodeUnavailable, "%d exports or verifications are in progress, which is the limit", maxCopies).WithHint("try again when one has ended")
		}
	}
	limited := func(c *call, w http.ResponseWriter) error { return copying(func() error { return export(c, w) }) }
	s.raw(op{id: "export", method: http.MethodGet, path: root + "/export", need: adminDaemon, produces: mediaJSONLines, params: params, summary: "Export a backup"}, nil, nil, limited)
	s.raw(op{id: "exportProject", method: http.MethodGet, path: projectPath + "/export", need: adminProject, produces: mediaJSONLines, params: params, summary: "Export a backup of one project"}, nil, nil, limited)
	act(s, op{id: "verify", method: http.MethodPost, path: root + "/verify", need: adminDaemon, summary: "Check the log against its hashes and projections"},
		func(c *call, _ *none) (result proto.Verification, err error) {
			verify := func(dir string) (err error) {
				result, err = backup.Verify(c.r.Context(), s.Store, backup.VerifyOptions{ScratchDir: dir})
				return err
			}
			err = copying(func() error { return c.inScratch(verify) })
			return result, err
		})
}

// inScratch gives fn the home for its files, and then the system's directory if the home's disk is full, which is when a backup is wanted most.
func (c *call) inScratch(fn func(dir string) error) error {
	err := fn(c.ScratchDir)
	if durable.NoRoom(err) != nil {
		err = fn(os.TempDir())
	}
	if full := durable.NoRoom(err); full != nil {
		return proto.Errorf(proto.CodeStorageFull, "the disk is full, so there is no room for a temporary copy: %v", full).
			WithHint("free some space in the daemon's home or in its TMPDIR")
	}
	return err
}

func (c *call) exportOptions() (opts backup.ExportOptions, err error) {
	err = c.read(func() error {
		opts.Project = c.project.UID
		keys, config := c.flag("with_keys"), c.flag("with_config")
		if (keys || config) && (c.caller.Permit(adminDaemon) != nil || !c.caller.Token.ExpiresAt.IsZero()) {
			return proto.Errorf(proto.CodeForbidden, "the daemon's keys and settings go only to an admin token for the whole daemon that does not expire")
		}
		if keys {
			opts.Key = c.Files.Key
		}
		if config {
			opts.Config = c.Files.Config
		}
		return nil
	})
	return opts, err
}

// export goes by way of a file, so that a slow client holds no transaction.
func export(c *call, w http.ResponseWriter) error {
	opts, err := c.exportOptions()
	if err != nil {
		return err
	}
	return c.inScratch(func(dir string) error { return exportThrough(dir, c, w, opts) })
}

// exportThrough has sent nothing if it fails.
func exportThrough(dir string, c *call, w http.ResponseWriter, opts backup.ExportOptions) error {
	spool, err := os.CreateTemp(dir, "export-")
	if err != nil {
		return err
	}
	defer spool.Close()
	if err := os.Remove(spool.Name()); err != nil {
		return err
	}
	summary, err := backup.Export(c.r.Context(), c.Store, spool, opts)
	if err != nil {
		return err
	}
	size, err := spool.Seek(0, io.SeekCurrent)
	_, rewindErr := spool.Seek(0, io.SeekStart)
	header, encodeErr := proto.Encode(summary)
	if err := errors.Join(err, rewindErr, encodeErr); err != nil {
		return err
	}
	w.Header().Set("Content-Type", mediaJSONLines)
	w.Header().Set("Content-Length", strconv.FormatInt(size, 10))
	w.Header().Set(proto.BackupHeader, string(header))
	// After a failure the client sees a short body.
	for control := http.NewResponseController(w); control.SetWriteDeadline(time.Now().Add(exportStall)) == nil; {
		if _, err := io.CopyN(w, spool, exportPiece); err != nil {
			break
		}
	}
	return nil
}

func (c *call) backupStatus() *proto.BackupStatus {
	if c.BackupStatus == nil {
		return nil
	}
	status := c.BackupStatus()
	if c.caller.Permit(adminDaemon) != nil {
		status.Dir, status.LastFile = "", ""
		if status.LastError != "" {
			status.LastError = "it failed; an admin can see why"
		}
	}
	return &status
}
