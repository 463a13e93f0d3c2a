package place_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/pem"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/katacron/katacron/backup/place"
	"github.com/katacron/katacron/backup/place/s3test"
	"github.com/katacron/katacron/proto"
)

const prefix = "s3://" + s3test.Bucket + "/hub one"

func succeed(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// use points the AWS variables at a server, and away from whatever the machine has.
func use(t *testing.T, server *s3test.Server) *s3test.Server {
	t.Cleanup(server.Close)
	for name, value := range server.Env() {
		t.Setenv(name, value)
	}
	for _, name := range []string{"AWS_PROFILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_CA_BUNDLE", "AWS_DEFAULT_REGION"} {
		t.Setenv(name, "")
	}
	t.Setenv("HOME", t.TempDir())
	return server
}

func at(t *testing.T, location string) place.Place {
	t.Helper()
	p, err := place.New(location, place.Options{})
	succeed(t, err)
	return p
}

func writing(data []byte) func(io.Writer) error {
	return func(w io.Writer) error { _, err := w.Write(data); return err }
}

func read(t *testing.T, p place.Place, name string) ([]byte, error) {
	file, _, err := p.Open(t.Context(), name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(file)
}

// twoParts returns more than an upload sends in one request.
func twoParts() []byte {
	data := make([]byte, 9<<20)
	rand.Read(data)
	return data
}

func wantError(t *testing.T, err error, code proto.Code, text string) {
	t.Helper()
	if err == nil || proto.AsError(err).Code != code || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want %s with %q", err, code, text)
	}
	for _, secret := range []string{s3test.SecretKey, s3test.SessionToken, "hunter2"} {
		if strings.Contains(err.Error()+proto.AsError(err).Hint, secret) {
			t.Errorf("a secret shows in %v", err)
		}
	}
}

func TestEachKindOfPlaceKeepsFilesWholeOrNotAtAll(t *testing.T) {
	server, ctx, large := use(t, s3test.Start()), t.Context(), twoParts()
	for _, location := range []string{filepath.Join(t.TempDir(), "new"), prefix, "s3://" + s3test.Bucket} {
		p := at(t, location)
		succeed(t, p.Put(ctx, "a", writing(large)), p.Put(ctx, "b", writing([]byte("small"))))
		succeed(t, at(t, location+"/below").Put(ctx, "c", writing([]byte("elsewhere"))))

		// This is the error of an export whose daemon went away.
		err := p.Put(ctx, "b", func(w io.Writer) error {
			succeed(t, writing(large)(w))
			return io.ErrUnexpectedEOF
		})
		if !errors.Is(err, io.ErrUnexpectedEOF) || len(server.Unfinished()) > 0 {
			t.Errorf("%s: a failed write gave %v, and left %v", p, err, server.Unfinished())
		}
		files, err := p.List(ctx)
		want := []place.File{{Name: "a", Bytes: int64(len(large))}, {Name: "b", Bytes: 5}}
		if err != nil || !slices.Equal(files, want) {
			t.Errorf("%s lists %v, %v", p, files, err)
		}
		parent, name, err := place.OfFile(p.Path("a"), place.Options{})
		succeed(t, err)
		if got, err := read(t, parent, name); err != nil || !bytes.Equal(got, large) || parent.String() != location {
			t.Errorf("%s gave back %d bytes, %v", parent, len(got), err)
		}
		succeed(t, p.Remove(ctx, "a"), p.Remove(ctx, "a"))
		if _, err := read(t, p, "a"); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%s: a removed file gave %v", p, err)
		}
	}
}

func TestOnlyPathsAndS3AreLocations(t *testing.T) {
	use(t, s3test.Start())
	for _, location := range []string{
		"http://host/x", "https://me:hunter2@host/x", "file:///x", "gs://bucket/x", "S3://bucket/x", "s3:/x", "s3:x",
		" s3://bucket/x", "me@host:/x", "~/x", "s3://", "s3:///x", "s3://me:hunter2@bucket/x", "s3://host:9000/x",
		"s3://bucket//x", "s3://bucket/../x", "s3://bucket/./x", "s3://bucket/x?secret=hunter2",
	} {
		_, err := place.New(location, place.Options{})
		wantError(t, err, proto.CodeValidation, "")
		_, _, err = place.OfFile(location, place.Options{})
		wantError(t, err, proto.CodeValidation, "")
		if absolute, _ := place.Absolute(location); absolute != location {
			t.Errorf("%s became %s", location, absolute)
		}
	}
	for _, location := range []string{"backups", "at-03:00", "./http://host", "/mnt/a:/b", "~backups"} {
		absolute, err := place.Absolute(location)
		if at(t, location).Endpoint() != "" || err != nil || !filepath.IsAbs(absolute) {
			t.Errorf("%s is no directory: %s, %v", location, absolute, err)
		}
	}
	for _, endpoint := range []string{"host:9000", "ftp://host", "http://me:hunter2@host", "http://host/x", "http://"} {
		_, err := place.New(prefix, place.Options{Endpoint: endpoint})
		wantError(t, err, proto.CodeValidation, "endpoint")
	}
}

func TestInterruptedUploadLeavesNoObject(t *testing.T) {
	server, large := use(t, s3test.Start()), twoParts()
	p := at(t, prefix)
	ctx, interrupt := context.WithCancel(t.Context())
	err := p.Put(ctx, "interrupted", func(w io.Writer) error {
		defer interrupt()
		return writing(large)(w)
	})
	if !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	server.SetFault(s3test.CutUploads)
	wantError(t, p.Put(t.Context(), "cut", writing(large)), proto.CodeUnavailable, "the connection failed")
	if left := slices.Concat(server.Keys(), server.Unfinished()); len(left) > 0 {
		t.Errorf("%v is left", left)
	}

	server.SetFault(s3test.CutUploadsAndAborts)
	for _, name := range []string{"ours", "theirs"} {
		wantError(t, p.Put(t.Context(), name, writing([]byte("text"))), proto.CodeUnavailable, name)
	}
	server.SetFault(s3test.None)
	succeed(t, p.RemoveUnfinished(t.Context(), func(name string) bool { return name == "ours" }))
	if left := slices.Concat(server.Keys(), server.Unfinished()); !slices.Equal(left, []string{"hub one/theirs"}) {
		t.Errorf("%v is left", left)
	}
}

func TestServerThatStallsOrHangsUpIsAnErrorOfTheNetwork(t *testing.T) {
	server := use(t, s3test.Start())
	server.SetObject("a", []byte("some text"))
	server.SetFault(s3test.CutDownloads)
	_, err := read(t, at(t, "s3://"+s3test.Bucket), "a")
	wantError(t, err, proto.CodeUnavailable, "the connection failed")

	impatient, err := place.New("s3://"+s3test.Bucket, place.Options{StallTimeout: 100 * time.Millisecond})
	succeed(t, err)
	server.SetFault(s3test.StallDownloads)
	_, err = read(t, impatient, "a")
	wantError(t, err, proto.CodeUnavailable, "stopped answering")
	server.SetFault(s3test.StallUploads)
	wantError(t, impatient.Put(t.Context(), "b", writing(twoParts())), proto.CodeUnavailable, "cannot write")
}

func TestRefusalsSayWhatIsWrong(t *testing.T) {
	for _, c := range []struct {
		variable, value string
		code            proto.Code
		text            string
	}{
		{"AWS_SECRET_ACCESS_KEY", "hunter2", proto.CodeForbidden, "refused the credentials (SignatureDoesNotMatch"},
		{"AWS_ACCESS_KEY_ID", "another", proto.CodeForbidden, "InvalidAccessKeyId"},
		{"AWS_SESSION_TOKEN", "hunter2", proto.CodeForbidden, "InvalidToken"},
		{"AWS_REGION", "eu-west-1", proto.CodeForbidden, "AuthorizationHeaderMalformed"},
		{"AWS_ACCESS_KEY_ID", "", proto.CodeAuthRequired, "only one of"},
	} {
		use(t, s3test.Start())
		t.Setenv(c.variable, c.value)
		wantError(t, at(t, prefix).Put(t.Context(), "a", writing([]byte("text"))), c.code, c.text)
	}
	use(t, s3test.Start())
	_, err := read(t, at(t, "s3://missing"), "a")
	wantError(t, err, proto.CodeNotFound, "there is no bucket missing")
	if errors.Is(err, fs.ErrNotExist) {
		t.Error("a missing bucket passes for a missing file")
	}
}

func TestSharedCredentialsFileIsReadForEachRequest(t *testing.T) {
	server := use(t, s3test.Start())
	for name := range server.Env() {
		t.Setenv(name, "")
	}
	t.Setenv("AWS_ENDPOINT_URL", server.URL)
	p := at(t, prefix)
	list := func() error { _, err := p.List(t.Context()); return err }
	wantError(t, list(), proto.CodeAuthRequired, "there are no credentials")

	path := filepath.Join(os.Getenv("HOME"), ".aws", "credentials")
	succeed(t, os.Mkdir(filepath.Dir(path), 0o700), os.WriteFile(path, []byte("[default]\nhunter2\n"), 0o600))
	wantError(t, list(), proto.CodeAuthRequired, "has a line that")
	text := "\ufeff# Backups\r\n[kata]\r\naws_access_key_id = " + s3test.AccessKey +
		"\r\naws_secret_access_key=" + s3test.SecretKey + "\r\naws_session_token = " + s3test.SessionToken
	succeed(t, os.WriteFile(path, []byte(text), 0o600))
	wantError(t, list(), proto.CodeAuthRequired, "profile default")
	t.Setenv("AWS_PROFILE", "kata")
	succeed(t, list())
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", path+".moved")
	succeed(t, os.Rename(path, path+".moved"), list())
}

func TestPrivateAuthorityIsTrustedOnlyIfNamed(t *testing.T) {
	server := use(t, s3test.StartTLS())
	_, err := at(t, prefix).List(t.Context())
	wantError(t, err, proto.CodeUnavailable, "certificate")
	bundle := filepath.Join(t.TempDir(), "ca.pem")
	t.Setenv("AWS_CA_BUNDLE", bundle)
	_, err = place.New(prefix, place.Options{})
	wantError(t, err, proto.CodeValidation, "AWS_CA_BUNDLE")
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	succeed(t, os.WriteFile(bundle, certificate, 0o600))
	succeed(t, at(t, prefix).Put(t.Context(), "a", writing([]byte("text"))))
}
