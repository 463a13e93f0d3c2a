package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/katacron/katacron/backup/place"
	"github.com/katacron/katacron/internal/durable"
	"github.com/katacron/katacron/proto"
)

// writeChecked stores a backup, and reads it back from there.
func (b *Scheduler) writeChecked(ctx context.Context, name string) error {
	files := b.files()
	if b.WithoutKeys {
		files.Key = ""
	}
	if b.WithoutConfig {
		files.Config = ""
	}
	// The daemon has none of the recipients' secret keys. To read the file back it adds a
	// recipient of its own, whose secret key is never written anywhere.
	recipients := slices.Clone(b.recipients)
	var identities []Identity
	if len(recipients) > 0 {
		recipient, identity, err := oneUseKey(recipients[0])
		if err != nil {
			return err
		}
		recipients, identities = append(recipients, recipient), []Identity{identity}
	}
	var summary proto.BackupSummary
	export := func(w io.Writer) (err error) {
		summary, err = Export(ctx, b.store, w, ExportOptions{Files: files})
		return err
	}
	encode := func(file io.Writer) error { return Encode(file, name, export, recipients...) }
	if err := b.put(ctx, name, encode); err != nil {
		return err
	}
	switch checked, err := Check(ctx, b.place, name, identities); {
	case err != nil:
		return fmt.Errorf("the new backup cannot be read back: %w", err)
	case checked.Damage != "":
		return fmt.Errorf("the new backup came back damaged from %s: %s", b.place, checked.Damage)
	case checked.Events != summary.Events:
		return fmt.Errorf("the new backup came back from %s with %d events, and was written with %d",
			b.place, checked.Events, summary.Events)
	default:
		return nil
	}
}

// put sends a backup to object storage by way of a file. An export holds a read transaction, and one that
// waited for a slow server would hold up the daemon's writes.
func (b *Scheduler) put(ctx context.Context, name string, fill func(io.Writer) error) error {
	if !place.IsS3(b.Dir) {
		return b.place.Put(ctx, name, fill)
	}
	return durable.WithScratchDir(b.scratchDir, func(dir string) error {
		file, err := durable.ScratchFile(dir)
		if err != nil {
			return err
		}
		defer file.Close()
		if err := fill(file); err != nil {
			return err
		}
		if _, err := file.Seek(0, io.SeekStart); err != nil {
			return err
		}
		return b.place.Put(ctx, name, func(w io.Writer) error {
			_, err := io.Copy(w, file)
			return err
		})
	})
}

func (b *Scheduler) probeName() string { return FileName(b.store.Instance(), "probe") }

const probeText = "kata wrote this to see whether backups can be stored here. It can be removed.\n"

// probe stores a small file and reads it back, so that a place which takes none shows before a backup is due.
func (b *Scheduler) probe(ctx context.Context) error {
	b.removeUnfinished(ctx)
	name := b.probeName()
	if err := place.WriteFile(ctx, b.place, name, []byte(probeText)); err != nil {
		return err
	}
	// Credentials that may remove nothing still make backups, so a failure here is none of the place.
	defer b.place.Remove(ctx, name) //nolint:errcheck // see above
	text, err := place.ReadFile(ctx, b.place, name, int64(len(probeText))+1)
	if err == nil && string(text) != probeText {
		err = errors.New("a file came back damaged from " + b.place.String())
	}
	return err
}

// removeUnfinished removes what a crash left half written, which may be what fills the disk.
func (b *Scheduler) removeUnfinished(ctx context.Context) {
	err := b.place.RemoveUnfinished(ctx, func(name string) bool {
		stored, isBackup := parseStoredName(name)
		return isBackup && stored.Instance == b.store.Instance() || name == b.probeName()
	})
	if err != nil && ctx.Err() == nil {
		b.logger.Warn("cannot remove what an interrupted backup may have left", "error", err)
	}
}
