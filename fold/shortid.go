package fold

import (
	"iter"
	"slices"
	"strings"

	"github.com/oklog/ulid/v2"

	"github.com/katacron/katacron/proto"
)

const minShortID = 4

func reversed(s string) []byte {
	b := []byte(s)
	slices.Reverse(b)
	return b
}

// shortID returns the shortest suffix of the ULID that no other issue of the project shares. The index
// holds ULIDs reversed, so the longest shared suffix is found in one of the issue's two neighbours.
func (v *View) shortID(project, uid proto.UID) string {
	text := uid.String()
	own := append(reversed(text), uid[:]...)
	length := minShortID
	prefix := byShortID.key(project)
	below, above := v.tx.Descend(indexTable, prefix, own), v.tx.Ascend(indexTable, prefix, own)
	for _, side := range []iter.Seq2[[]byte, []byte]{below, above} {
		for neighbour := range side {
			for length < len(text) && string(neighbour[:length]) == string(own[:length]) {
				length++
			}
			break
		}
	}
	return strings.ToLower(text[len(text)-length:])
}

// IssuesEnding yields the issues whose ULID ends in short, in either letter
// case, including those that have since moved away.
func (v *View) IssuesEnding(project proto.UID, short string) iter.Seq[proto.UID] {
	if len(short) < minShortID || len(short) > ulid.EncodedSize {
		return slices.Values([]proto.UID(nil))
	}
	return uids(v.tx.Ascend(indexTable, byShortID.key(project, reversed(strings.ToUpper(short))), nil))
}
