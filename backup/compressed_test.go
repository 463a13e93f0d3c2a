package backup_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/katacron/katacron/backup"
	"github.com/katacron/katacron/proto"
)

func writing(text string) func(io.Writer) error {
	return func(w io.Writer) error { _, err := io.WriteString(w, text); return err }
}

func TestCompressedBackupThatIsCutOrAlteredIsRefusedAtALine(t *testing.T) {
	text, atLine := smallBackup(t), regexp.MustCompile(`^line [1-9]\d*: `)
	for _, name := range []string{"backup.jsonl.gz", "backup.jsonl.zst"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			path := filepath.Join(t.TempDir(), name)
			succeed(t, backup.WriteFile(path, writing(text)))
			file, err := os.ReadFile(path)
			succeed(t, err)
			rehearse := func(file []byte) (read string, err error) {
				var seen strings.Builder
				err = backup.ReadFile(name, bytes.NewReader(file), func(r io.Reader) error {
					_, err := backup.Rehearse(t.Context(), io.TeeReader(r, &seen), backup.VerifyOptions{})
					return err
				})
				return seen.String(), err
			}
			if read, err := rehearse(file); err != nil || read != text || len(file) >= len(text) {
				t.Fatalf("%d bytes became %d, and then %d: %v", len(text), len(file), len(read), err)
			}
			wantRefused := func(what string, err error) {
				if err == nil || !atLine.MatchString(err.Error()) || proto.AsError(err).Code != proto.CodeValidation {
					t.Errorf("%s of %d: got %v", what, len(file), err)
				}
			}
			_, err = rehearse([]byte(text))
			wantRefused("not compressed", err)
			for at := range file {
				if at > 20 && at < len(file)-20 && at%17 != 0 {
					continue // the header and the checksum have every byte tried
				}
				_, err := rehearse(file[:at])
				wantRefused(fmt.Sprint("cut at ", at), err)
				altered := bytes.Clone(file)
				altered[at] ^= 1 << (at % 8)
				// Some bits of a header say nothing about the text.
				if read, err := rehearse(altered); err != nil || read != text {
					wantRefused(fmt.Sprint("a bit in byte ", at), err)
				}
			}
		})
	}
}

func TestBackupFileIsPrivateAndReplacedWholeOrNotAtAll(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"backup.jsonl", "backup.gz", "backup.zst"} {
		dir, failure := t.TempDir(), errors.New("the daemon went away")
		path := filepath.Join(dir, name)
		succeed(t, os.WriteFile(path, []byte("earlier"), 0o644))
		err := backup.WriteFile(path, func(w io.Writer) error { return errors.Join(writing("half")(w), failure) })
		left, _ := os.ReadDir(dir)
		if data, _ := os.ReadFile(path); !errors.Is(err, failure) || string(data) != "earlier" || len(left) != 1 {
			t.Errorf("%s: a failed write gave %v, and left %q and %v", name, err, data, left)
		}
		succeed(t, backup.WriteFile(path, writing("whole")))
		if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o600 {
			t.Errorf("%s: got %v, %v", name, info, err)
		}
	}
}
