package backup

import (
	"strings"
	"testing"

	"github.com/katacron/katacron/eventlog"
)

func TestOnlyAnEventsOwnProjectUIDSaysWhetherItWasMerged(t *testing.T) {
	var s source
	for data, merged := range map[string]bool{
		`{"payload":{"a":1,"project_uid":"B"},"project_uid":"A","type":"t"}`: false,
		`{"payload":{"a":1,"project_uid":"A"},"project_uid":"B","type":"t"}`: true,
		`{"payload":{"a":1,"project_uid":"A"},"type":"t"}`:                   true,
		`{"project_uid":"A","z":{"a":1,"project_uid":"B"}}`:                  false,
	} {
		line := string(s.event(&eventlog.Record{Data: []byte(data)}, stream{uid: []byte(`"A"`)}))
		if strings.Contains(line, `"merged_into":"A"`) != merged {
			t.Errorf("%s, held by project A, is exported as %s", data, line)
		}
	}
}
