package federation

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// A hub keeps at most this many refused events of one spoke. The spoke keeps all its own.
const maxKeptPerSpoke = 1000

// quarantine is one project's refused events, within one transaction.
type quarantine struct {
	tx      *fold.Tx
	project proto.UID
	kept    map[string]int64 // by spoke, counted at its first refusal
}

func quarantineOf(tx *fold.Tx, project proto.UID) quarantine {
	return quarantine{tx, project, map[string]int64{}}
}

func (q quarantine) entries() []fold.QuarantineEntry {
	byID := func(a, b fold.QuarantineEntry) int { return cmp.Compare(a.ID, b.ID) }
	return slices.SortedFunc(q.tx.Quarantine(q.project, proto.UID{}), byID)
}

func (q quarantine) describe(spoke string, event wireEvent, v *rejection) *proto.Quarantined {
	var head struct {
		UID  proto.UID       `json:"uid"`
		Type proto.EventType `json:"type"`
	}
	if json.Unmarshal(event.Event, &head) != nil || head.UID.IsZero() {
		head.UID, head.Type = proto.DeriveUID(q.project, time.Unix(0, 0), string(event.Event)), ""
	}
	return &proto.Quarantined{
		ProjectUID: q.project,
		UID:        head.UID,
		Type:       head.Type,
		Event:      string(event.Event),
		Hash:       event.Hash,
		Tag:        event.Tag,
		Spoke:      spoke,
		Reason:     v.Reason,
		Held:       v.Held,
		At:         q.tx.Now(),
	}
}

func (q quarantine) keep(entry *proto.Quarantined) error {
	if entry.Type == proto.MachineReported && !entry.Held {
		return nil // it is no work, and a runner that is still there reports itself again
	}
	return q.tx.Emit(fold.Draft{Type: proto.FederationQuarantined, Actor: proto.SystemActor, Payload: entry})
}

// keepFor quarantines an event on the hub. An event that is pushed again, or that is past the spoke's
// limit, adds nothing to the log.
func (q quarantine) keepFor(spoke string, event wireEvent, v *rejection) error {
	entry := q.describe(spoke, event, v)
	if _, kept := q.tx.Quarantined(q.project, entry.UID); kept || len(event.Event) > proto.MaxEventBytes {
		return nil
	}
	if _, counted := q.kept[spoke]; !counted {
		q.kept[spoke] = q.tx.CountQuarantinedOf(q.project, spoke)
	}
	q.kept[spoke]++
	if q.kept[spoke] > maxKeptPerSpoke {
		return nil
	}
	return q.keep(entry)
}

// withdraw quarantines refused events on the spoke, and drops them from its fold.
func (q quarantine) withdraw(spoke string, pushed []wireEvent, rejections []rejection) error {
	if len(rejections) == 0 {
		return nil
	}
	var uids []proto.UID
	for _, v := range rejections {
		entry := q.describe(spoke, pushed[v.Index], &v)
		if err := q.keep(entry); err != nil {
			return err
		}
		uids = append(uids, entry.UID)
	}
	return q.tx.Drop(q.project, uids)
}

func (q quarantine) release(uid proto.UID, actor string, discarded bool) error {
	release := &proto.Release{ProjectUID: q.project, UID: uid, Discarded: discarded}
	return q.tx.Emit(fold.Draft{Type: proto.FederationReleased, Actor: actor, Payload: release})
}

// accepted ends the quarantine of an event that has reached the log after all.
// A prune does so for the events that it covers, which will never be sent.
func (q quarantine) accepted(event *fold.Sealed) error {
	if entry, ok := q.tx.Quarantined(q.project, event.UID); ok && entry.Hash == event.Hash() {
		return q.release(event.UID, proto.SystemActor, false)
	}
	if event.Type != proto.RunsPruned {
		return nil
	}
	for _, e := range q.entries() {
		entry, _ := q.tx.Quarantined(q.project, e.UID)
		if kept, err := decodeQuarantined(&entry); err == nil && q.tx.Pruned(q.project, kept) {
			if err := q.release(e.UID, proto.SystemActor, false); err != nil {
				return err
			}
		}
	}
	return nil
}

func decodeQuarantined(entry *proto.Quarantined) (*fold.Sealed, error) {
	return wireEvent{Event: []byte(entry.Event), Hash: entry.Hash}.decode()
}

// putBack returns an event to a spoke's log, from where it is pushed like any other.
func (q quarantine) putBack(entry *proto.Quarantined, actor string) error {
	event, err := decodeQuarantined(entry)
	if err == nil {
		_, err = q.tx.Ingest(event, fold.Placement{Project: q.project, Tag: entry.Tag})
	}
	if err != nil {
		return err
	}
	cursor := loadCursor(q.tx.View, q.project)
	if entry.Tag != (eventlog.Tag{}) {
		cursor.ResendThrough = q.tx.Head().Seq
	}
	cursor.save(q.tx, q.project)
	return q.release(entry.UID, actor, false)
}

// putBackHeld returns the held events to a spoke's log, so that they are pushed again. A hub that was
// restored may have forgotten that it was holding them.
func (q quarantine) putBackHeld() error {
	for _, uid := range slices.Collect(q.tx.HeldEvents(q.project)) {
		entry, _ := q.tx.Quarantined(q.project, uid)
		if err := q.putBack(&entry, proto.SystemActor); err != nil {
			return err
		}
	}
	return nil
}

// retry judges a kept event again, under its spoke's present terms.
func (h *hub) retry(q quarantine, entry *proto.Quarantined) (*rejection, error) {
	event, err := decodeQuarantined(entry)
	spokes := slices.Collect(q.tx.LiveEnrollmentsNamed(q.project, entry.Spoke))
	i := slices.IndexFunc(spokes, func(e proto.Enrollment) bool { return e.Name == entry.Spoke && e.Joined() })
	if err == nil && i < 0 {
		err = proto.Errorf(proto.CodeForbidden, "spoke %s is no longer enrolled", entry.Spoke)
	}
	if err != nil {
		return rejectionOf(err), nil
	}
	if v := h.acceptEvent(q.tx, &spokes[i], event, entry.Tag); v != nil {
		return v, nil
	}
	return nil, q.accepted(event)
}

// retryHeld accepts the held events whose references now resolve. It repeats until none is accepted,
// since one held event may be waiting for another.
func (h *hub) retryHeld(q quarantine) error {
	held := slices.Collect(q.tx.HeldEvents(q.project))
	for waiting := 0; waiting != len(held); {
		waiting = len(held)
		var rest []proto.UID
		for _, uid := range held {
			entry, _ := q.tx.Quarantined(q.project, uid)
			v, err := h.retry(q, &entry)
			if v != nil && v.Held {
				rest = append(rest, uid)
			} else if v != nil {
				entry.Reason, entry.Held = v.Reason, false
				err = q.keep(&entry)
			}
			if err != nil {
				return err
			}
		}
		held = rest
	}
	return nil
}

// ListQuarantine returns a page of a project's quarantined events, without their text.
func ListQuarantine(v *fold.View, project, after proto.UID, limit int) proto.QuarantineList {
	var page proto.QuarantineList
	for e := range v.Quarantine(project, after) {
		if len(page.Events) == limit {
			page.NextCursor = page.Events[limit-1].UID
			break
		}
		entry, _ := v.Quarantined(project, e.UID)
		entry.Event = ""
		page.Events = append(page.Events, entry)
	}
	return page
}

// GetQuarantined returns one quarantined event, or a not_found error.
func GetQuarantined(v *fold.View, project, uid proto.UID) (proto.Quarantined, error) {
	entry, ok := v.Quarantined(project, uid)
	if !ok {
		return entry, proto.Errorf(proto.CodeNotFound, "event %s is not in this project's quarantine", uid)
	}
	return entry, nil
}

// Discard drops an event from this daemon's quarantine.
func (n *Node) Discard(ctx context.Context, c Command, uid proto.UID) (proto.FederationStatus, error) {
	return n.run(ctx, c, func(tx *fold.Tx, actor string) error {
		if _, err := GetQuarantined(tx.View, c.Project, uid); err != nil {
			return err
		}
		return quarantineOf(tx, c.Project).release(uid, actor, true)
	})
}

// Retry has the hub judge a quarantined event again, and returns the reason if it is still refused.
func (n *Node) Retry(ctx context.Context, c Command, uid proto.UID) (proto.FederationStatus, error) {
	status, err := n.run(ctx, c, func(tx *fold.Tx, actor string) error {
		entry, err := GetQuarantined(tx.View, c.Project, uid)
		if err != nil {
			return err
		}
		q := quarantineOf(tx, c.Project)
		if tx.Binding(c.Project).Role == proto.RoleHub {
			if v, err := n.hub.retry(q, &entry); v != nil {
				return stillRefused(v.Reason)
			} else if err != nil {
				return err
			}
			return n.hub.retryHeld(q)
		}
		return q.putBack(&entry, actor)
	})
	if err != nil || status.Role != proto.RoleSpoke {
		return status, err
	}
	if status, err = n.Sync(ctx, c.Project); err != nil {
		return status, err
	}
	return status, n.opts.Store.View(func(v *fold.View) error {
		if entry, ok := v.Quarantined(c.Project, uid); ok {
			return stillRefused(entry.Reason)
		}
		return nil
	})
}

func stillRefused(reason *proto.Error) error {
	return proto.Errorf(proto.CodeConflict, "the event stays in quarantine: %s", reason.Message)
}
