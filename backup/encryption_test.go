package backup_test

import (
	"bytes"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"filippo.io/age"

	"github.com/katacron/katacron/backup"
	"github.com/katacron/katacron/backup/place"
	"github.com/katacron/katacron/proto"
)

// runAge runs age or age-keygen. Without it the test is skipped, or fails if KATA_REQUIRE_AGE is 1.
func runAge(t *testing.T, program string, input []byte, args ...string) []byte {
	t.Helper()
	if _, err := exec.LookPath(program); err != nil && os.Getenv("KATA_REQUIRE_AGE") != "1" {
		t.Skip(err)
	}
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Stdin = bytes.NewReader(input)
	output, err := cmd.Output()
	succeed(t, err)
	return output
}

func encode(t *testing.T, name, text string, recipients ...age.Recipient) []byte {
	t.Helper()
	var file bytes.Buffer
	succeed(t, backup.Encode(&file, name, writing(text), recipients...))
	return file.Bytes()
}

func decode(t *testing.T, name string, file []byte, identities ...backup.Identity) string {
	t.Helper()
	var text strings.Builder
	succeed(t, backup.ReadFile(name, bytes.NewReader(file), func(r io.Reader) error {
		_, err := io.Copy(&text, r)
		return err
	}, identities...))
	return text.String()
}

func TestTheAgeProgramOpensOurFilesAndWeOpenItsFiles(t *testing.T) {
	text, keyFile := smallBackup(t), filepath.Join(t.TempDir(), "key")
	key := runAge(t, "age-keygen", nil)
	public := strings.TrimSpace(string(runAge(t, "age-keygen", key, "-y")))
	identities, identitiesErr := backup.ParseIdentities(string(key))
	recipients, recipientsErr := backup.ParseRecipients([]string{public})
	succeed(t, identitiesErr, recipientsErr, os.WriteFile(keyFile, key, 0o600))
	for _, name := range []string{"b.jsonl", "b.jsonl.gz", "b.jsonl.zst"} {
		opened := runAge(t, "age", encode(t, name+".age", text, recipients...), "-d", "-i", keyFile)
		if decode(t, name, opened) != text {
			t.Errorf("age made something else of our %s", name)
		}
		for _, args := range [][]string{{"-r", public}, {"-r", public, "--armor"}} {
			if decode(t, "-", runAge(t, "age", encode(t, name, text), args...), identities...) != text {
				t.Errorf("we made something else of %s from age %v", name, args)
			}
		}
	}
}

func TestPostQuantumAndClassicRecipientsAreRefusedTogether(t *testing.T) {
	t.Parallel()
	classic, classicErr := age.GenerateX25519Identity()
	hybrid, hybridErr := age.GenerateHybridIdentity()
	succeed(t, classicErr, hybridErr)
	_, err := backup.ParseRecipients([]string{classic.Recipient().String(), hybrid.Recipient().String()})
	if err == nil || !strings.Contains(err.Error(), "post-quantum") {
		t.Errorf("got %v", err)
	}
}

func TestCheckTellsDamageFromWhatItCannotJudge(t *testing.T) {
	identity, err := age.GenerateX25519Identity()
	succeed(t, err)
	dir, err := place.New(t.TempDir(), place.Options{})
	succeed(t, err)
	const name = "b.jsonl.zst.age"
	check := func(file []byte) (backup.Checked, error) {
		succeed(t, os.WriteFile(dir.Path(name), file, 0o600))
		return backup.Check(t.Context(), dir, name, []backup.Identity{identity})
	}
	text := smallBackup(t)
	encrypted := func(text string) []byte { return encode(t, name, text, identity.Recipient()) }
	file, lines := encrypted(text), strings.SplitAfter(text, "\n")
	events := int64(strings.Count(text, `{"kind":"event"`))
	if checked, err := check(file); err != nil || checked.Damage != "" || checked.Events != events {
		t.Fatalf("got %+v, %v", checked, err)
	}
	flipped := bytes.Clone(file)
	flipped[len(file)/2]++
	for what, damaged := range map[string][]byte{
		"empty":           nil,
		"cut header":      file[:40],
		"cut":             file[:len(file)-1],
		"longer":          append(bytes.Clone(file), 0),
		"a wrong byte":    flipped,
		"not encrypted":   encode(t, "b.jsonl.zst", text),
		"a line lost":     encrypted(lines[0] + strings.Join(lines[2:], "")),
		"no end record":   encrypted(strings.Join(lines[:len(lines)-2], "")),
		"a value altered": encrypted(strings.Replace(text, `"revision":1`, `"revision":7`, 1)),
	} {
		if checked, err := check(damaged); err != nil || checked.Damage == "" {
			t.Errorf("%s: got %+v, %v", what, checked, err)
		}
	}
	_, err = check(encrypted(strings.Replace(text, `"format_version":`, `"format_version":9`, 1)))
	if err == nil || proto.AsError(err).Code != proto.CodeValidation || !strings.Contains(err.Error(), "upgrade kata") {
		t.Errorf("a newer version gave %v", err)
	}
}
