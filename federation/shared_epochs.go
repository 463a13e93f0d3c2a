package federation

import (
	"context"
	"slices"

	"github.com/go-json-experiment/json"

	"github.com/katacron/katacron/fold"
)

// Copies of a hub can also tell each other their epochs without a spoke, as a JSON array. Each epoch proves itself,
// so the array may come from anywhere.

// signedEpochs returns the epochs in an array that this hub's key has signed.
func (h *hub) signedEpochs(array []byte) []epoch {
	var epochs boundedList[epoch]
	if json.Unmarshal(array, &epochs) != nil {
		return nil
	}
	return slices.DeleteFunc(epochs, func(e epoch) bool { return !e.isSignedBy(public(h.keys.signing)) })
}

// ownEpochs returns this hub's epoch in each project that has one.
func (h *hub) ownEpochs(v *fold.View) (epochs []epoch) {
	for project := range v.Projects() {
		if e := h.epochOf(v, project.UID); !e.UID.IsZero() {
			epochs = append(epochs, e)
		}
	}
	return epochs
}

func (h *hub) meetEpochs(ctx context.Context, epochs []epoch) error {
	var hasNews bool
	err := h.store.View(func(v *fold.View) error {
		hasNews = slices.ContainsFunc(epochs, func(e epoch) bool { return h.isNews(v, &e) })
		return nil
	})
	if err != nil || !hasNews {
		return err
	}
	return h.store.Update(ctx, func(tx *fold.Tx) error {
		for i := range epochs {
			h.meetEpoch(tx, &epochs[i])
		}
		return nil
	})
}

// CompareEpochs takes in the array that copies of this hub keep in a place which they share. If this hub has an
// epoch to add, it returns the array that should be there instead. An epoch is added only once a spoke follows
// it, so that a copy which no spoke can reach stops no other.
func (n *Node) CompareEpochs(ctx context.Context, array []byte) (updated []byte, err error) {
	listed := n.hub.signedEpochs(array)
	if err := n.hub.meetEpochs(ctx, listed); err != nil {
		return nil, err
	}
	changed := false
	err = n.opts.Store.View(func(v *fold.View) error {
		for _, own := range n.hub.ownEpochs(v) {
			i := slices.IndexFunc(listed, func(e epoch) bool { return e.Project == own.Project })
			switch {
			case !v.Restore(own.Project).Followed:
			case i < 0:
				listed, changed = append(listed, own), true
			case own.isAfter(listed[i].UID):
				listed[i], changed = own, true
			}
		}
		return nil
	})
	if err != nil || !changed {
		return nil, err
	}
	return json.Marshal(listed)
}
