package boltcheck

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
)

// walk visits the pages of one snapshot, and unwinds to catchDamage at the first that is unsound.
type walk struct {
	Snapshot
	pageBytes, pageCount uint64
	directoryRoot        uint64

	seen      []atomic.Uint64 // a bit for each page
	spare     [][]byte        // buffers of one page
	readsLeft *atomic.Int64
	// branchesOnly marks leaves as seen without reading them.
	branchesOnly bool
	// ordered also checks the order of keys. A table that is out of order can be scanned,
	// but not searched or written.
	ordered bool
	// nested allows tables in the table that is being walked.
	nested bool
}

func (s Snapshot) newWalk() *walk {
	pageCount := uint64(s.Tx.Size()) / uint64(s.PageSize)
	w := &walk{
		Snapshot:      s,
		pageBytes:     uint64(s.PageSize),
		pageCount:     pageCount,
		directoryRoot: uint64(s.Tx.Cursor().Bucket().Root()),
		seen:          make([]atomic.Uint64, pageCount/64+1),
		readsLeft:     new(atomic.Int64),
	}
	w.readsLeft.Store(math.MaxInt64)
	return w
}

// catchDamage runs part of a walk, and returns why it stopped early. A walk's only input is the
// file's bytes, so an offset that is out of range counts as damage too.
func catchDamage(fn func()) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
	}()
	fn()
	return nil
}

func require(sound bool, id uint64, fault string) {
	if !sound {
		panic(fmt.Sprintf("page %d %s", id, fault))
	}
}

func (w *walk) markSeen(id uint64) {
	require(id >= 2 && id < w.pageCount, id, "is referred to, and lies outside the data")
	bit := uint64(1) << (id % 64)
	require(w.seen[id/64].Or(bit)&bit == 0, id, "is used twice")
}

func (w *walk) read(id, pages uint64) []byte {
	var page []byte
	if last := len(w.spare) - 1; last >= 0 && pages == 1 {
		page, w.spare = w.spare[last], w.spare[:last]
	} else {
		page = make([]byte, pages*w.pageBytes)
	}
	w.readsLeft.Add(-1)
	if _, err := w.File.ReadAt(page, int64(id*w.pageBytes)); err != nil {
		require(false, id, "cannot be read: "+err.Error())
	}
	return page
}

// load reads a page with those that it overflows into, and marks them all as seen. Before it allocates
// room for them, it asks wellFormed whether the first page accounts for a span of that many bytes.
func (w *walk) load(id uint64, wellFormed func(first []byte, span uint64) bool) []byte {
	w.markSeen(id)
	page := w.read(id, 1)
	pages := uint64(native.Uint32(page[pageOverflowAt:])) + 1
	require(native.Uint64(page) == id && wellFormed(page, pages*w.pageBytes), id, "is malformed")
	if pages == 1 {
		return page
	}
	for i := range pages - 1 {
		w.markSeen(id + 1 + i)
	}
	return w.read(id, pages)
}

// tree checks the pages under id, whose keys start at from and stay below to, and returns how many
// levels they have. A caller that knows that number passes it as height, and any other passes 0.
// tables collects the directory's entries, and is nil for every other tree.
func (w *walk) tree(id uint64, from, to []byte, tables map[string]TableHeader, height int) int {
	var room [128]element
	var all []element
	page := w.load(id, func(first []byte, span uint64) bool {
		var end uint64
		all, end = elementsOf(first, room[:0])
		return end <= span && span-end < w.pageBytes
	})
	if tables == nil {
		defer func() { w.spare = append(w.spare, page[:w.pageBytes]) }()
	}
	if flagsOf(page) == leafPage {
		w.entries(id, page, all, from, to, tables)
		return 1
	}
	w.entries(id, page, all, from, to, nil)
	below := height - 1
	for i, e := range all {
		next := to
		if i+1 < len(all) {
			next = page[all[i+1].key:all[i+1].value]
		}
		// All leaves are at one depth, so the first tells where the others are.
		if tables == nil && !w.nested && (w.branchesOnly && below == 1 || w.readsLeft.Load() <= 0) {
			w.markSeen(e.child)
		} else {
			below = w.tree(e.child, page[e.key:e.value], next, tables, below)
		}
	}
	return below + 1
}

func (w *walk) entries(id uint64, page []byte, all []element, from, to []byte, tables map[string]TableHeader) {
	var last []byte
	for _, e := range all {
		key := page[e.key:e.value]
		require(e.isTable == (tables != nil) || e.isTable && w.nested, id, "is malformed")
		require(!e.isTable || e.end-e.value >= tableHeaderSize, id, "is malformed")
		if tables != nil {
			tables[string(key)] = page[e.value:e.end]
		} else if e.isTable {
			w.table("", page[e.value:e.end])
		}
		if w.ordered {
			agreesWithParent := last != nil || from == nil || bytes.Equal(key, from)
			require(bytes.Compare(last, key) < 0 && agreesWithParent, id, "has keys out of order")
		}
		last = key
	}
	if w.ordered && from != nil {
		require(last != nil && (to == nil || bytes.Compare(last, to) < 0), id, "has keys out of order")
	}
}

func (w *walk) directory() map[string]TableHeader {
	tables := map[string]TableHeader{}
	w.tree(w.directoryRoot, nil, nil, tables, 0)
	return tables
}

func (w *walk) table(name string, header TableHeader) {
	defer func(outer bool) { w.nested = outer }(w.nested)
	w.nested = name != "" && name == w.NestingTable
	if root := native.Uint64(header); root != 0 {
		w.tree(root, nil, nil, nil, 0)
		return
	}
	page := header[tableHeaderSize:]
	require(len(page) >= pageHeaderSize && flagsOf(page) == leafPage, w.directoryRoot, "leads to a malformed table")
	all, end := elementsOf(page, nil)
	require(end == uint64(len(page)), w.directoryRoot, "leads to a malformed table")
	w.entries(w.directoryRoot, page, all, nil, nil, nil)
}

// everyTable walks the tables side by side. They share the record of which pages have been seen.
func (w *walk) everyTable() {
	w.ordered = true
	tables := w.directory()
	errs := make([]error, len(tables))
	var walks sync.WaitGroup
	for i, name := range slices.Sorted(maps.Keys(tables)) {
		own := *w
		own.spare = nil
		walks.Go(func() {
			errs[i] = catchDamage(func() { own.table(name, tables[name]) })
		})
	}
	walks.Wait()
	if err := cmp.Or(errs...); err != nil {
		panic(err)
	}
}

// freelist checks that no page that has been seen is listed as free. Nothing may commit meanwhile.
func (w *walk) freelist() {
	meta := w.read(uint64(w.Tx.ID()%2), 1)
	id := native.Uint64(meta[metaFreelistAt:])
	page := w.load(id, func(first []byte, _ uint64) bool { return flagsOf(first) == freelistPage })
	count, ids := countOf(page), page[pageHeaderSize:]
	if count == math.MaxUint16 {
		count, ids = native.Uint64(ids), ids[8:]
	}
	require(count <= uint64(len(ids)/8), id, "is malformed")
	for i := range count {
		w.markSeen(native.Uint64(ids[8*i:]))
	}
}
