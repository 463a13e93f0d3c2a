package backup

import (
	"cmp"
	"context"
	"errors"
	"hash/maphash"
	"io"
	"time"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

const (
	importEvents = 2000
	importBytes  = 8 << 20
)

// Import folds a backup into log, which must be new, and checks the result. A
// refusal names the line and the cause, and leaves log fit only to be removed:
// import into a scratch file, and put that in place afterwards.
func Import(ctx context.Context, r io.Reader, log *eventlog.Log) (proto.Verification, error) {
	in := newReader(r)
	header, err := in.meta()
	if err != nil {
		return proto.Verification{}, err
	}
	store, err := fold.Open(ctx, log, fold.Options{Now: time.Now, Instance: header.Instance})
	if err != nil {
		return proto.Verification{}, err
	}
	im := &importer{store: store, seed: maphash.MakeSeed()}
	last, err := in.next()
	for ; err == nil; last, err = in.next() {
		if err := im.take(ctx, last); err != nil {
			return proto.Verification{}, err
		}
	}
	if !errors.Is(err, io.EOF) {
		return proto.Verification{}, err
	}
	stated, err := in.checkCounts(last)
	if err != nil {
		return proto.Verification{}, err
	}
	if err := im.flush(ctx); err != nil {
		return proto.Verification{}, err
	}
	result := proto.Verification{Events: stated.Counts[kindEvent]}
	err = store.View(func(v *fold.View) error {
		// Records first, since a wrong one has a line to name and a wrong digest has none.
		if err := im.checkRecords(v, last.number); err != nil {
			return err
		}
		if stated.Digest != in.sum.end().Digest {
			return refuseLine(last.number, "the digest does not match the lines before it; the file was altered")
		}
		result.OK, result.Projects = true, digests(v)
		return nil
	})
	return result, err
}

type importer struct {
	store *fold.Store

	// Records come before the events that justify them, and are remembered by hash.
	seed    maphash.Seed
	records []remembered

	batch []placed
	bytes int
}

type remembered struct {
	number int
	sum    uint64
}

type placed struct {
	number int
	event  *fold.Sealed
	at     fold.Placement
}

func (im *importer) hash(k kind, data []byte) uint64 {
	return maphash.String(im.seed, string(k)) ^ maphash.Bytes(im.seed, data)
}

func (im *importer) take(ctx context.Context, l line) error {
	if l.Kind != kindEvent {
		im.records = append(im.records, remembered{l.number, im.hash(l.Kind, l.Data)})
		return nil
	}
	var e event
	if err := proto.Decode(l.Data, &e); err != nil {
		return refuseLine(l.number, "%v", err)
	}
	sealed, err := fold.Unseal(e.Content, e.ContentHash)
	if err != nil {
		return refuseLine(l.number, "%v", err)
	}
	im.batch = append(im.batch, placed{l.number, sealed, fold.Placement{Project: cmp.Or(e.MergedInto, e.ProjectUID), Tag: e.HubTag, ID: e.ID}})
	if im.bytes += len(l.Data); len(im.batch) < importEvents && im.bytes < importBytes {
		return nil
	}
	return im.flush(ctx)
}

func (im *importer) flush(ctx context.Context) error {
	batch := im.batch
	im.batch, im.bytes = nil, 0
	return im.store.Update(ctx, func(tx *fold.Tx) error {
		for _, p := range batch {
			if added, err := tx.Ingest(p.event, p.at); err != nil {
				return refuseLine(p.number, "%v", err)
			} else if !added {
				return refuseLine(p.number, "event %s is in the file twice", p.event.UID)
			}
		}
		return nil
	})
}

func (im *importer) checkRecords(v *fold.View, endLine int) error {
	rest := im.records
	eachRecord(v, func(k kind, record any) error {
		data, err := canonical(record)
		switch {
		case err != nil:
			return err
		case len(rest) == 0:
			return refuseLine(endLine, "the events make a %s record that the file lacks", k)
		case rest[0].sum != im.hash(k, data):
			return refuseLine(rest[0].number, "this is not the %s record that the events fold to; the file was altered", k)
		}
		rest = rest[1:]
		return nil
	})
	if len(rest) > 0 {
		return refuseLine(rest[0].number, "no event accounts for this record; the file was altered")
	}
	return nil
}
