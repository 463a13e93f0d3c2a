package place

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/minio/minio-go/v7"

	"github.com/katacron/katacron/proto"
)

// missingFile is an error for people that also matches fs.ErrNotExist.
type missingFile struct{ reason *proto.Error }

func (m missingFile) Error() string   { return m.reason.Error() }
func (m missingFile) Unwrap() []error { return []error{m.reason, fs.ErrNotExist} }

// explain turns the library's error into one for people. None has the code of a validation error, which
// callers take to be about what a file holds.
func (b *bucket) explain(ctx context.Context, verb, location string, err error) error {
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	failure := func(code proto.Code, format string, args ...any) *proto.Error {
		return proto.Errorf(code, "cannot %s %s at %s: %s", verb, location, b.Endpoint(), fmt.Sprintf(format, args...))
	}
	if own, ok := errors.AsType[*proto.Error](err); ok {
		return failure(own.Code, "%v", own).WithHint("%s", own.Hint)
	}
	answer, answered := errors.AsType[minio.ErrorResponse](err)
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return failure(proto.CodeUnavailable, "the server has stopped answering")
	case !answered:
		if request, ok := errors.AsType[*url.Error](err); ok {
			err = request.Err
		}
		return failure(proto.CodeUnavailable, "the connection failed: %v", err).
			WithHint("check the network and --s3-endpoint; AWS_CA_BUNDLE names a private certificate authority")
	case answer.Code == minio.NoSuchBucket:
		return failure(proto.CodeNotFound, "there is no bucket %s", b.name).
			WithHint("check its name and --s3-endpoint, or create it")
	case answer.Code == minio.NoSuchKey:
		return missingFile{failure(proto.CodeNotFound, "there is no such file")}
	case answer.StatusCode == http.StatusForbidden, answer.StatusCode == http.StatusUnauthorized,
		answer.Code == "ExpiredToken", answer.Code == "InvalidToken":
		return failure(proto.CodeForbidden, "the server refused the credentials (%s)", describe(answer)).
			WithHint("check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or the profile, and what they may do there")
	default:
		return failure(proto.CodeUnavailable, "the server answered %s", describe(answer))
	}
}

// describe quotes a server's refusal, without any secret of the request that it repeats.
func describe(answer minio.ErrorResponse) string {
	// For a body that is not S3's, such as a proxy's page, the library makes a code of the HTTP status.
	if answer.Code == "" || strings.HasPrefix(answer.Code, fmt.Sprint(answer.StatusCode)) {
		return fmt.Sprintf("with HTTP status %d", answer.StatusCode)
	}
	text := answer.Code + ": " + answer.Message
	sent, _ := awsCredentials{}.Retrieve() // without credentials there is nothing to hide
	for _, secret := range []string{sent.SecretAccessKey, sent.SessionToken} {
		if secret != "" {
			text = strings.ReplaceAll(text, secret, "WITHHELD")
		}
	}
	return fmt.Sprintf("%.300s", text)
}
