package boltcheck

import (
	"encoding/binary"
	"slices"

	bolt "go.etcd.io/bbolt"
)

// The layout of bbolt's pages, in bytes.
const (
	pageFlagsAt     = 8
	pageCountAt     = 10
	pageOverflowAt  = 12
	pageHeaderSize  = 16
	elementSize     = 16
	tableHeaderSize = 16
	metaFreelistAt  = 48
)

// The values of a page's flags.
const (
	branchPage   = 0x01
	leafPage     = 0x02
	freelistPage = 0x10
)

var native = binary.NativeEndian

func flagsOf(page []byte) uint16 { return native.Uint16(page[pageFlagsAt:]) }

func countOf(page []byte) uint64 { return uint64(native.Uint16(page[pageCountAt:])) }

// element is the place of an entry in its page, and in a branch the page that it leads to.
type element struct {
	key, value, end uint64
	child           uint64
	isTable         bool
}

// elementsOf returns a page's entries, using room if they fit, and the offset at which they end.
// That offset is 0 unless each entry directly follows the one before.
func elementsOf(page []byte, room []element) (all []element, end uint64) {
	flags, count := flagsOf(page), countOf(page)
	end = pageHeaderSize + count*elementSize
	if end > uint64(len(page)) || flags != leafPage && (flags != branchPage || count == 0) {
		return nil, 0
	}
	all = slices.Grow(room, int(count))[:count]
	for i := range all {
		at := pageHeaderSize + uint64(i)*elementSize
		field := func(n uint64) uint64 { return uint64(native.Uint32(page[at+4*n:])) }
		var e element
		if flags == leafPage {
			e.isTable = field(0)&1 != 0
			e.key = at + field(1)
			e.value = end + field(2)
			e.end = e.value + field(3)
		} else {
			e.key = at + field(0)
			e.value = end + field(1)
			e.end = e.value
			e.child = native.Uint64(page[at+8:])
		}
		if e.key != end || e.value == e.key || e.value-e.key > bolt.MaxKeySize {
			return nil, 0
		}
		all[i] = e
		end = e.end
	}
	return all, end
}
