package fold

import (
	"bytes"
	"iter"
	"slices"

	"github.com/katacron/katacron/proto"
)

// Recipients yields the addresses whose inboxes hold a request, in no useful order.
func (v *View) Recipients(project proto.UID) iter.Seq[string] {
	return func(yield func(string) bool) {
		// The index holds only the hash of an address, so the address is read from the first issue that has it.
		for after := []byte(nil); ; {
			var key []byte
			for key = range v.tx.Ascend(indexTable, byRecipient.key(project), after) {
				break
			}
			if key == nil {
				return
			}
			hash := key[:len(key)-len(proto.UID{})]
			issue, _ := v.Issue(project, lastUID(key))
			for name := range issue.Metadata {
				address, isSlot := proto.SlotAddress(name)
				if isSlot && bytes.Equal(textKey(address), hash) && !yield(address) {
					return
				}
			}
			after = slices.Concat(hash, bytes.Repeat([]byte{0xff}, len(proto.UID{})))
		}
	}
}
