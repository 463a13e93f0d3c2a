package backup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/katacron/katacron/backup/place"
	"github.com/katacron/katacron/proto"
)

// A backup knows no revocation that came after it. So a daemon also lists what it has revoked in a file beside its
// backups, with one ID to a line. The IDs are no secret, and an ID that is added can only take access away.

const maxRevocationsBytes = 64 << 20

func revocationsName(instance proto.UID) string { return FileName(instance, "revocations.txt") }

// ReadRevocations returns the tokens and enrollments that a place lists as revoked by an instance, in order.
// If the file has lines that are no IDs, it returns the rest too.
func ReadRevocations(ctx context.Context, in place.Place, instance proto.UID) (revoked []proto.UID, err error) {
	name := revocationsName(instance)
	data, err := place.ReadFile(ctx, in, name, maxRevocationsBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, err
	}
	for word := range strings.FieldsSeq(string(text)) {
		if uid, parseErr := proto.ParseUID(word); parseErr == nil {
			revoked = append(revoked, uid)
		} else if err == nil {
			err = fmt.Errorf("%s: %w: %.40q", in.Path(name), ErrDamagedRevocations, word)
		}
	}
	return sortedSet(revoked), err
}

// ErrDamagedRevocations says that a list of revocations holds something else than IDs.
var ErrDamagedRevocations = errors.New("it is damaged, and a revocation may be lost")

// AddRevocations adds to a place's list, of which listed is what ReadRevocations has just returned. Nothing ever
// leaves the list, since an older backup may hold a token that the present database does not.
func AddRevocations(ctx context.Context, to place.Place, instance proto.UID, listed, revoked []proto.UID) error {
	all := sortedSet(slices.Concat(listed, revoked))
	if len(all) == len(listed) {
		return nil
	}
	var text []byte
	for _, uid := range all {
		text = fmt.Appendln(text, uid.String())
	}
	return place.WriteFile(ctx, to, revocationsName(instance), text)
}

func sortedSet(uids []proto.UID) []proto.UID {
	slices.SortFunc(uids, proto.UID.Compare)
	return slices.Compact(uids)
}
