package function

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/katacron/katacron/proto"
)

func TestFunctionsOutputIsBounded(t *testing.T) {
	sending := func(text string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, text) }
	}
	endless := func(w http.ResponseWriter, _ *http.Request) {
		for piece, err := make([]byte, 64<<10), error(nil); err == nil; {
			_, err = w.Write(piece)
		}
	}
	tooDeep := strings.Repeat("[", 10_001) + strings.Repeat("]", 10_001)
	for want, handler := range map[string]http.HandlerFunc{
		"HTTP 200": sending(strings.Repeat(" ", 8<<20-2) + "{}"),
		"HTTP 200, but the output is larger than the limit of 8 MiB": endless,
		"HTTP 200, but the output is not JSON":                       sending(tooDeep),
	} {
		server := httptest.NewServer(handler)
		call := Call{
			Endpoint: &Endpoint{URL: server.URL},
			Function: &proto.Function{},
			Header:   http.Header{},
			Client:   NewClient(),
		}
		if got, _ := call.Do(t.Context(), []byte("{}")); got.Message != want || got.OK != (want == "HTTP 200") {
			t.Errorf("got %+v, want %q", got, want)
		}
		server.Close()
	}
}
