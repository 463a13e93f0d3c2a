package tracker

import (
	"bytes"

	"github.com/katacron/katacron/proto"
)

// Patch sets and deletes metadata keys. Keys that already hold what is asked
// are left out of the event, so that they overwrite no edit made elsewhere.
func (w Writer) Patch(ref string, patch proto.Metadata) (proto.IssueResponse, error) {
	return w.change(ref, proto.IssueMetadataUpdated, func(issue *proto.Issue) (proto.Payload, error) {
		patch, err := w.withSender(patch)
		if err == nil {
			err = patch.CheckPatch("patch")
		}
		if err != nil {
			return nil, err
		}
		held := w.Issue(issue.UID).Metadata
		changes := proto.MetadataPatch{Patch: proto.Metadata{}, Cleared: map[string]proto.UID{}}
		for key, value := range patch {
			canonical, err := proto.Canonical(value)
			address, isSlot := proto.SlotAddress(key)
			switch deletes := value.Kind() == 'n'; {
			case err != nil:
				return nil, err
			case deletes && held[key] == nil, bytes.Equal(canonical, held[key]) && !isSlot:
			case deletes && isSlot:
				// Only the request that was here is handled, not one on its way from another replica.
				request, _ := w.View.Request(w.Project.UID, issue.UID, address)
				changes.Cleared[key] = request.RequestUID
			default:
				changes.Patch[key] = value
			}
		}
		if len(changes.Patch)+len(changes.Cleared) == 0 {
			return nil, nil
		}
		return &changes, nil
	})
}
