package jobfile

import (
	"strings"

	"github.com/katacron/katacron/proto"
)

// A record is a job or workflow as `show` and `list` print it. Its name and definition are applied like a
// request's. The rest tells of the daemon that printed it, and may be out of date or about another project.

// printedRecord is proto.Record, open to a definition with more fields.
type printedRecord[D any] struct {
	proto.Workflow
	Definition D `json:"definition"`
}

func decodeRecord[D any](d *Document) (*D, error) {
	var r printedRecord[D]
	if err := proto.Decode(d.text, &r); err != nil {
		return nil, err
	}
	d.Name = strings.TrimSpace(r.Name)
	d.uid = r.UID
	d.Deleted = r.Deleted()
	return &r.Definition, nil
}
