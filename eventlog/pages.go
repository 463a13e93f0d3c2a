package eventlog

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	bolt "go.etcd.io/bbolt"
)

// bbolt trusts its pages. One that leads back to itself overflows the stack, a
// wrong length exhausts memory, and a wrong entry in the list of free pages has
// a write overwrite events. No recover helps there, and Tx.Check falls to the
// same, so this file reads bbolt's format itself.
const (
	pageFlagsAt, pageCountAt, pageOverflowAt = 8, 10, 12
	pageHeaderSize, elementSize              = 16, 16
	branchPage, leafPage, freelistPage       = 0x01, 0x02, 0x10
	tableHeaderSize                          = 16
	metaFreelistAt                           = 48

	// pagesAtOpen keeps start-up from growing with history. A file with more has only
	// its branches read, and they lead to about a hundred times as many pages.
	pagesAtOpen = 8192
)

var native = binary.NativeEndian

// survey walks the pages of one snapshot, and fails its transaction at the first that is unsound.
type survey struct {
	tx          *Tx
	file        *os.File
	size, count uint64
	seen        []atomic.Uint64 // a bit for each page
	spare       [][]byte        // buffers of one page
	reads       *atomic.Int64   // how many more it may make
	// branchesOnly notes leaves without reading them.
	branchesOnly bool
	// ordered also checks the keys, without which a table can be scanned but not searched or written.
	ordered bool
	// nested allows tables in the table that is being walked.
	nested bool
}

func (t *Tx) survey() *survey {
	size := uint64(t.log.pageSize)
	count := uint64(t.tx.Size()) / size
	s := &survey{tx: t, file: t.log.file, size: size, count: count, seen: make([]atomic.Uint64, count/64+1), reads: new(atomic.Int64)}
	s.reads.Store(math.MaxInt64)
	return s
}

func (s *survey) require(sound bool, id uint64, fault string) {
	if !sound {
		s.tx.Fail(fmt.Errorf("%w: page %d %s", ErrDamaged, id, fault))
	}
}

func (s *survey) claim(id uint64) {
	s.require(id >= 2 && id < s.count, id, "is referred to, and lies outside the data")
	bit := uint64(1) << (id % 64)
	s.require(s.seen[id/64].Or(bit)&bit == 0, id, "is used twice")
}

func (s *survey) read(id, pages uint64) []byte {
	var page []byte
	if last := len(s.spare) - 1; last >= 0 && pages == 1 {
		page, s.spare = s.spare[last], s.spare[:last]
	} else {
		page = make([]byte, pages*s.size)
	}
	s.reads.Add(-1)
	_, err := s.file.ReadAt(page, int64(id*s.size))
	if err != nil {
		s.require(false, id, "cannot be read: "+err.Error())
	}
	return page
}

// load claims a page with those that it runs over into, if needs finds that it holds enough for them.
func (s *survey) load(id uint64, needs func(first []byte, span uint64) bool) []byte {
	s.claim(id)
	page := s.read(id, 1)
	pages := uint64(native.Uint32(page[pageOverflowAt:])) + 1
	s.require(native.Uint64(page) == id && needs(page, pages*s.size), id, "is malformed")
	if pages == 1 {
		return page
	}
	for i := range pages - 1 {
		s.claim(id + 1 + i)
	}
	return s.read(id, pages)
}

// element is the place of an entry in its page, and in a branch the page that it leads to.
type element struct {
	key, value, end uint64
	child           uint64
	isTable         bool
}

// elementsOf returns a page's entries and where they end, or 0 unless each follows the one before.
func elementsOf(page []byte, room []element) (all []element, end uint64) {
	flags, count := native.Uint16(page[pageFlagsAt:]), uint64(native.Uint16(page[pageCountAt:]))
	end = pageHeaderSize + count*elementSize
	if end > uint64(len(page)) || flags != leafPage && (flags != branchPage || count == 0) {
		return nil, 0
	}
	all = slices.Grow(room, int(count))[:count]
	for i := range all {
		at := pageHeaderSize + uint64(i)*elementSize
		field := func(n uint64) uint64 { return uint64(native.Uint32(page[at+4*n:])) }
		e := element{key: at + field(0), value: end + field(1), end: end + field(1), child: native.Uint64(page[at+8:])}
		if flags == leafPage {
			e = element{key: at + field(1), value: end + field(2), end: end + field(2) + field(3), isTable: field(0)&1 != 0}
		}
		if e.key != end || e.value == e.key || e.value-e.key > bolt.MaxKeySize {
			return nil, 0
		}
		all[i], end = e, e.end
	}
	return all, end
}

// tree checks the pages under id, whose keys start at from and stay below to, and returns how many
// levels they have. A caller that knows passes that in. Only the directory has tables to collect.
func (s *survey) tree(id uint64, from, to []byte, tables map[string][]byte, height int) int {
	var room [128]element
	var all []element
	page := s.load(id, func(first []byte, span uint64) bool {
		var end uint64
		all, end = elementsOf(first, room[:0])
		return end <= span && span-end < s.size
	})
	if tables == nil {
		defer func() { s.spare = append(s.spare, page[:s.size]) }()
	}
	if native.Uint16(page[pageFlagsAt:]) == leafPage {
		s.entries(id, page, all, from, to, tables)
		return 1
	}
	s.entries(id, page, all, from, to, nil)
	below := height - 1
	for i, e := range all {
		next := to
		if i+1 < len(all) {
			next = page[all[i+1].key:all[i+1].value]
		}
		// All leaves are at one depth, so the first tells where the others are.
		if tables == nil && !s.nested && (s.branchesOnly && below == 1 || s.reads.Load() <= 0) {
			s.claim(e.child)
		} else {
			below = s.tree(e.child, page[e.key:e.value], next, tables, below)
		}
	}
	return below + 1
}

func (s *survey) entries(id uint64, page []byte, all []element, from, to []byte, tables map[string][]byte) {
	var last []byte
	for _, e := range all {
		key := page[e.key:e.value]
		s.require(e.isTable == (tables != nil) || e.isTable && s.nested, id, "is malformed")
		s.require(!e.isTable || e.end-e.value >= tableHeaderSize, id, "is malformed")
		if tables != nil {
			tables[string(key)] = page[e.value:e.end]
		} else if e.isTable {
			s.table("", page[e.value:e.end])
		}
		if s.ordered {
			s.require(bytes.Compare(last, key) < 0 && (last != nil || from == nil || bytes.Equal(key, from)), id, "has keys out of order")
		}
		last = key
	}
	if s.ordered && from != nil {
		s.require(last != nil && (to == nil || bytes.Compare(last, to) < 0), id, "has keys out of order")
	}
}

func (s *survey) root() uint64 { return uint64(s.tx.tx.Cursor().Bucket().Root()) }

// directory returns each table's header, which a small table's one page follows.
func (s *survey) directory() map[string][]byte {
	tables := map[string][]byte{}
	s.tree(s.root(), nil, nil, tables, 0)
	return tables
}

func (s *survey) table(name string, header []byte) {
	defer func(outer bool) { s.nested = outer }(s.nested)
	s.nested = name == journalTable.Name
	if root := native.Uint64(header); root != 0 {
		s.tree(root, nil, nil, nil, 0)
		return
	}
	page := header[tableHeaderSize:]
	s.require(len(page) >= pageHeaderSize && native.Uint16(page[pageFlagsAt:]) == leafPage, s.root(), "leads to a malformed table")
	all, end := elementsOf(page, nil)
	s.require(end == uint64(len(page)), s.root(), "leads to a malformed table")
	s.entries(s.root(), page, all, nil, nil, nil)
}

func (s *survey) everyTable() {
	s.ordered = true
	tables := s.directory()
	errs := make([]error, len(tables))
	var walks sync.WaitGroup
	for i, name := range slices.Sorted(maps.Keys(tables)) {
		walk := *s
		walk.spare = nil
		walks.Go(func() { errs[i] = guard(func() error { walk.table(name, tables[name]); return nil }) })
	}
	walks.Wait()
	if err := cmp.Or(errs...); err != nil {
		s.tx.Fail(err)
	}
}

// freelist checks that no page that has been met is listed as free. Nothing may commit meanwhile.
func (s *survey) freelist() {
	id := native.Uint64(s.read(uint64(s.tx.tx.ID()%2), 1)[metaFreelistAt:])
	page := s.load(id, func(first []byte, _ uint64) bool { return native.Uint16(first[pageFlagsAt:]) == freelistPage })
	count, ids := uint64(native.Uint16(page[pageCountAt:])), page[pageHeaderSize:]
	if count == math.MaxUint16 {
		count, ids = native.Uint64(ids), ids[8:]
	}
	s.require(count <= uint64(len(ids)/8), id, "is malformed")
	for i := range count {
		s.claim(native.Uint64(ids[8*i:]))
	}
}

// CheckPages reads the whole file, and ends the View unless every table is soundly built.
func (t *Tx) CheckPages() { t.survey().everyTable() }

// checkForWriting looks for the damage that a write would spread.
func (t *Tx) checkForWriting() {
	s := t.survey()
	s.reads.Store(pagesAtOpen)
	s.branchesOnly = s.count > pagesAtOpen
	s.everyTable()
	s.freelist()
}

// checkForReading checks a table of a read-only log at its first use, so that
// damage to one leaves the others readable.
func (t *Tx) checkForReading(name string) {
	if slices.Contains(t.log.spoiled, name) {
		t.Fail(errSpoiled([]string{name}))
	}
	if header, unchecked := t.log.unchecked.Load(name); unchecked {
		t.survey().table(name, header.([]byte))
		t.log.unchecked.Delete(name)
	}
}
