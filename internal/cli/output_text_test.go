package cli

import (
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/katacron/katacron/proto"
)

func TestOutputAsJSONIsWholeHoweverItIsCutOrEnds(t *testing.T) {
	const output, want = "caf\u00e9 \"\U0001F680\"\r\n\x00\xff.\xe2", "caf\u00e9 \"\U0001F680\"\r\n\x00\uFFFD.\uFFFD"
	for cut := range len(output) {
		for _, failure := range []error{nil, errors.New("the machine has gone")} {
			var printed strings.Builder
			a := &app{out: &printed, json: true}
			err := a.printOutput(proto.NewUID(time.Now()), func(w io.Writer) error {
				_, _ = io.WriteString(w, output[:cut]) // a strings.Builder does not fail
				_, _ = io.WriteString(w, output[cut:])
				return failure
			})
			var got map[string]any
			if decodeErr := proto.Decode([]byte(printed.String()), &got); decodeErr != nil || got["output"] != want {
				t.Errorf("cut at %d: printed %s (%v)", cut, printed.String(), decodeErr)
			}
			if !errors.Is(err, failure) {
				t.Errorf("got the error %v, want %v", err, failure)
			}
		}
	}
}
