package eventlog

import (
	"encoding/binary"
	"hash/crc32"
)

// A journal entry is its changes, and then a checksum of their heads and its own number.
// A change's head is its flags, the lengths of its table's name, key and value, and that name.
// The key and the value follow, and a checksum of those two.
const (
	flagAscending = 1 << iota
	flagDeleted
)

func sizeOf(changes []change) (size int) {
	for _, c := range changes {
		size += 5 + len(c.table.Name) + len(c.key) + len(c.value) + crc32.Size
	}
	return size
}

func encodeEntry(n uint64, changes []change) []byte {
	b := make([]byte, 0, sizeOf(changes)+crc32.Size)
	heads := uint32(n)
	for _, c := range changes {
		var flags byte
		if c.table.Ascending {
			flags |= flagAscending
		}
		if c.value == nil {
			flags |= flagDeleted
		}
		head := len(b)
		b = append(b, flags)
		for _, length := range []int{len(c.table.Name), len(c.key), len(c.value)} {
			b = binary.AppendUvarint(b, uint64(length))
		}
		b = append(b, c.table.Name...)
		body := len(b)
		b = append(append(b, c.key...), c.value...)
		heads = crc32.Update(heads, castagnoli, b[head:body])
		b = binary.BigEndian.AppendUint32(b, crc32.Checksum(b[body:], castagnoli))
	}
	return binary.BigEndian.AppendUint32(b, heads)
}

// Processors compute the Castagnoli checksum quickly even for a few bytes.
var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// decodeEntry returns changes that point into b, unless b is not an entry with
// that number. A change whose key or value is damaged has only its table.
func decodeEntry(n uint64, b []byte) (changes []change, ok bool) {
	heads := uint32(n)
	for len(b) > crc32.Size {
		var ends [3]int // of the name, the key and the value, counted from the name
		at, end := 1, 0
		for i := range ends {
			length, width := binary.Uvarint(b[at:])
			if width <= 0 || length > uint64(len(b)) {
				return nil, false
			}
			at += width
			end += int(length)
			ends[i] = end
		}
		if at+end+crc32.Size > len(b) {
			return nil, false
		}
		heads = crc32.Update(heads, castagnoli, b[:at+ends[0]])
		flags, rest := b[0], b[at:]
		c := change{table: Table{Name: string(rest[:ends[0]]), Ascending: flags&flagAscending != 0}}
		if crc32.Checksum(rest[ends[0]:end], castagnoli) == binary.BigEndian.Uint32(rest[end:]) {
			c.entry = &entry{key: rest[ends[0]:ends[1]:ends[1]]}
			if flags&flagDeleted == 0 {
				c.value = rest[ends[1]:end:end]
			}
		}
		changes = append(changes, c)
		b = rest[end+crc32.Size:]
	}
	return changes, len(b) == crc32.Size && binary.BigEndian.Uint32(b) == heads
}
