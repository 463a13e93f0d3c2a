package api

import (
	"errors"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/katacron/katacron/backup"
	"github.com/katacron/katacron/internal/durable"
	"github.com/katacron/katacron/proto"
)

const (
	verifyPath     = root + "/verify"
	mediaJSONLines = "application/jsonl"
	// maxCopies bounds the exports and verifications in progress. An export takes the disk space of a whole
	// backup until its reader is done, and a verification takes that of a database.
	maxCopies = 4
	// A client must read exportChunk bytes within each exportChunkTimeout, which allows for one that is paused.
	exportChunk        = 256 << 10
	exportChunkTimeout = 10 * time.Minute
)

func (s *server) backupRoutes() {
	params := []*huma.Param{
		query(huma.TypeBoolean, "with_keys",
			"Include the federation key. Needs an admin token for the whole daemon that does not expire."),
		query(huma.TypeBoolean, "with_config", "Include the daemon's settings. Needs the same."),
	}
	copies := make(chan struct{}, maxCopies)
	withCopyLimit := func(work func() error) error {
		select {
		case copies <- struct{}{}:
			defer func() { <-copies }()
			return work()
		default:
			return proto.Errorf(proto.CodeUnavailable,
				"%d exports or verifications are in progress, which is the limit", maxCopies).
				WithHint("try again when one has ended")
		}
	}
	limitedExport := func(c *call, w http.ResponseWriter) error {
		return withCopyLimit(func() error { return export(c, w) })
	}
	s.raw(op{
		id:       "export",
		method:   http.MethodGet,
		path:     root + "/export",
		need:     adminDaemon,
		produces: mediaJSONLines,
		params:   params,
		summary:  "Export a backup",
	}, nil, nil, limitedExport)
	s.raw(op{
		id:       "exportProject",
		method:   http.MethodGet,
		path:     projectPath + "/export",
		need:     adminProject,
		produces: mediaJSONLines,
		params:   params,
		summary:  "Export a backup of one project",
	}, nil, nil, limitedExport)
	act(s, op{
		id:      "verify",
		method:  http.MethodPost,
		path:    verifyPath,
		need:    adminDaemon,
		summary: "Check the log against its hashes and projections",
	}, func(c *call, _ *none) (result proto.Verification, err error) {
		verify := func(dir string) (err error) {
			result, err = backup.Verify(c.r.Context(), s.Store, backup.VerifyOptions{ScratchDir: dir})
			return err
		}
		err = withCopyLimit(func() error { return c.withScratchDir(verify) })
		result.Member, result.Behind = s.Cluster.MemberName(), s.Cluster.WhyBehind(c.r)
		return result, err
	})
}

// withScratchDir runs fn with a directory for its files, which is the home unless that is full.
func (c *call) withScratchDir(fn func(dir string) error) error {
	err := durable.WithScratchDir(c.ScratchDir, fn)
	if full := durable.NoRoom(err); full != nil {
		const message = "the disk is full, so there is no room for a temporary copy: %v"
		return proto.Errorf(proto.CodeStorageFull, message, full).
			WithHint("free some space in the daemon's home or in its TMPDIR")
	}
	return err
}

func (c *call) exportOptions() (opts backup.ExportOptions, err error) {
	err = c.read(func() error {
		opts.Project = c.project.UID
		keys, config := c.flag("with_keys"), c.flag("with_config")
		if (keys || config) && (c.caller.Permit(adminDaemon) != nil || !c.caller.Token.ExpiresAt.IsZero()) {
			return proto.Errorf(proto.CodeForbidden,
				"the daemon's keys and settings go only to an admin token for the whole daemon that does not expire")
		}
		if keys {
			opts.Key = c.Files().Key
		}
		if config {
			opts.Config = c.Files().Config
		}
		return nil
	})
	return opts, err
}

// export writes the backup to a file before it sends it, so that a slow client keeps no transaction open.
func export(c *call, w http.ResponseWriter) error {
	opts, err := c.exportOptions()
	if err != nil {
		return err
	}
	return c.withScratchDir(func(dir string) error { return exportViaFile(dir, c, w, opts) })
}

// exportViaFile has sent nothing if it returns an error, so it can be tried again in another directory.
func exportViaFile(dir string, c *call, w http.ResponseWriter, opts backup.ExportOptions) error {
	file, err := durable.ScratchFile(dir)
	if err != nil {
		return err
	}
	defer file.Close()
	summary, err := backup.Export(c.r.Context(), c.Store, file, opts)
	if err != nil {
		return err
	}
	size, err := file.Seek(0, io.SeekCurrent)
	_, rewindErr := file.Seek(0, io.SeekStart)
	header, encodeErr := proto.Encode(summary)
	if err := errors.Join(err, rewindErr, encodeErr); err != nil {
		return err
	}
	w.Header().Set("Content-Type", mediaJSONLines)
	w.Header().Set("Content-Length", strconv.FormatInt(size, 10))
	w.Header().Set(proto.BackupHeader, string(header))
	control := http.NewResponseController(w)
	// After a failure the client sees a short body.
	for control.SetWriteDeadline(time.Now().Add(exportChunkTimeout)) == nil {
		if _, err := io.CopyN(w, file, exportChunk); err != nil {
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
		status.Dir, status.S3Endpoint, status.LastFile = "", "", ""
		if status.LastError != "" {
			status.LastError = "it failed; an admin can see why"
		}
	}
	return &status
}
