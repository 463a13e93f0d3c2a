package backup

import (
	"bufio"
	"context"
	"fmt"
	"io"

	"github.com/katacron/katacron/fold"
)

// Export writes one consistent snapshot of the whole store. It holds a read
// transaction meanwhile, so w should be a file rather than a client.
func Export(ctx context.Context, store *fold.Store, w io.Writer) error {
	out := bufio.NewWriterSize(w, 1<<16)
	sum := newTally()
	put := func(k kind, record any) error {
		data, err := canonical(record)
		if err != nil {
			return err
		}
		sum.add(k, data)
		if _, err := fmt.Fprintf(out, "{\"kind\":%q,\"data\":%s}\n", k, data); err != nil {
			return err
		}
		return ctx.Err()
	}
	if err := store.View(func(v *fold.View) error {
		header := meta{Format: formatName, Version: formatVersion, Instance: v.Instance()}
		for project := range v.Projects() {
			header.Features = header.Features.Union(project.Requires)
		}
		if err := put(kindMeta, header); err != nil {
			return err
		}
		eachRecord(v, put)
		for r := range v.Log().Records(0) {
			line := event{Event: v.Event(r), HubTag: r.Tag}
			if r.Stream != line.ProjectUID {
				line.MergedInto = r.Stream
			}
			if err := put(kindEvent, &line); err != nil {
				return err
			}
		}
		return put(kindEnd, sum.end())
	}); err != nil {
		return err
	}
	return out.Flush()
}
