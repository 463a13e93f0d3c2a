package api

import (
	"cmp"
	"errors"
	"io"
	"net/http"
	"os"

	"github.com/go-json-experiment/json"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/katacron/katacron/internal/daemon/httplimit"
	"github.com/katacron/katacron/proto"
)

func (s *server) decodeBody(w http.ResponseWriter, r *http.Request, o op, in any) error {
	body, err := readBody(w, r, cmp.Or(o.maxBody, proto.MaxRequestBytes))
	if err != nil {
		return err
	}
	if len(body) == 0 {
		body = []byte("{}")
	} else if !httplimit.Small(len(body)) {
		s.decoding <- struct{}{}
		defer func() { <-s.decoding }()
		if _, claims := in.(*proto.ClaimsRequest); claims {
			if err := checkOpCount(body); err != nil {
				return err
			}
		}
	}
	if err := proto.Decode(body, in); err != nil {
		return err
	}
	// Checks that need no stored state run here, so that they do not hold up the write transaction.
	if request, ok := in.(interface{ Validate() error }); ok {
		return request.Validate()
	}
	return nil
}

// checkOpCount refuses a claims request with too many operations before it is decoded. It allocates nothing for
// an operation, which can be three bytes as JSON and hundreds of bytes decoded.
func checkOpCount(body []byte) error {
	var request struct {
		Ops []struct{} `json:"ops"`
	}
	_ = json.Unmarshal(body, &request) // the strict decoding stops at the same place, and says why
	if len(request.Ops) > proto.MaxClaimOps {
		return proto.Errorf(proto.CodeValidation, "ops: there are more than the limit of %d", proto.MaxClaimOps)
	}
	return nil
}

func readBody(w http.ResponseWriter, r *http.Request, limit int64) ([]byte, error) {
	if r.ContentLength > limit {
		return nil, errTooLarge(limit)
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, limit))
	if err == nil {
		body, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), body)
	}
	if err == nil {
		return body, nil
	}
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		return nil, errTooLarge(limit)
	}
	if refusal, ok := errors.AsType[*proto.Error](err); ok {
		return nil, refusal
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return nil, proto.Errorf(proto.CodeValidation, "body: did not arrive in time")
	}
	return nil, proto.Errorf(proto.CodeValidation, "body: cannot be read: %v", err)
}

func errTooLarge(limit int64) error {
	return proto.Errorf(proto.CodeTooLarge,
		"body: is larger than this route's limit of %d bytes (%d KiB)", limit, limit>>10)
}
