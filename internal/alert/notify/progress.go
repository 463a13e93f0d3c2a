package notify

import (
	"bytes"
	"encoding/binary"
	"time"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/alert/notify/channel"
	"github.com/katacron/katacron/internal/table"
	"github.com/katacron/katacron/proto"
)

var (
	// channel -> the last event that has been handled
	cursorsTable = eventlog.Table{Name: "webhook.cursors"}
	// channel, 0, topic
	waitingTable = table.Named[waitingNotice]("webhook.waiting")
	// channel, 0, ref -> an alert about the daemon itself that the channel has been told of
	toldTable = table.Named[toldAlert]("webhook.told")
)

type toldAlert struct {
	proto.Alert
	// Unconfirmed says that the channel may not have got it, since the daemon stopped while it was being sent.
	Unconfirmed bool `json:"unconfirmed,omitzero"`
}

// waitingNotice is one that the cursor has passed, and the channel has not taken.
type waitingNotice struct {
	Notice notice `json:"notice"`
	// Refusal is why the channel refused it. Without one, it is sent once no silence holds it back.
	Refusal   string    `json:"refusal,omitzero"`
	RefusedAt time.Time `json:"refused_at,omitzero"`
	RetryAt   time.Time `json:"retry_at,omitzero"`
}

func (w *waitingNotice) isHeld() bool { return w.Refusal == "" }

// progress is how far a channel has got. The sender works from this copy and stores it as it goes, so that it
// goes on, without repeating itself, when the disk is full.
type progress struct {
	after   int64
	waiting map[string]*waitingNotice
	told    map[string]toldAlert
	// unsavedTopics and unsavedRefs name the rows that differ from what is stored.
	unsavedTopics, unsavedRefs map[string]bool
}

func rowKey(name, row string) []byte { return []byte(name + "\x00" + row) }

// loadProgress starts a channel that has none from the present, with the alerts that are open.
func loadProgress(tx *fold.Tx, c *channel.Channel) *progress {
	name := c.Name
	p := &progress{
		after:         tx.Head().Seq,
		waiting:       map[string]*waitingNotice{},
		told:          map[string]toldAlert{},
		unsavedTopics: map[string]bool{},
		unsavedRefs:   map[string]bool{},
	}
	cursor := tx.Side().Get(cursorsTable, []byte(name))
	if len(cursor) != 8 {
		for _, n := range openNotices(tx.View, c) {
			p.setWaiting(n.Topic, &waitingNotice{Notice: *n})
		}
		p.save(tx, name)
		return p
	}
	p.after = int64(binary.BigEndian.Uint64(cursor))
	for w := range waitingTable.Rows(tx.Side(), rowKey(name, ""), nil) {
		p.waiting[w.Notice.Topic] = &w
	}
	for told := range toldTable.Rows(tx.Side(), rowKey(name, ""), nil) {
		p.told[told.Ref] = told
	}
	return p
}

// setWaiting removes the topic's notice if w is nil.
func (p *progress) setWaiting(topic string, w *waitingNotice) {
	if w == nil && p.waiting[topic] == nil {
		return
	}
	p.waiting[topic], p.unsavedTopics[topic] = w, true
	if w == nil {
		delete(p.waiting, topic)
	}
}

// setTold forgets the alert if told is nil.
func (p *progress) setTold(ref string, told *toldAlert) {
	p.unsavedRefs[ref] = true
	if told == nil {
		delete(p.told, ref)
	} else {
		p.told[ref] = *told
	}
}

func (p *progress) save(tx *fold.Tx, name string) {
	tx.Side().Put(cursorsTable, []byte(name), binary.BigEndian.AppendUint64(nil, uint64(p.after)))
	for topic := range p.unsavedTopics {
		if w := p.waiting[topic]; w != nil {
			waitingTable.Put(tx.Side(), rowKey(name, topic), w)
		} else {
			waitingTable.Delete(tx.Side(), rowKey(name, topic))
		}
	}
	for ref := range p.unsavedRefs {
		if told, ok := p.told[ref]; ok {
			toldTable.Put(tx.Side(), rowKey(name, ref), &told)
		} else {
			toldTable.Delete(tx.Side(), rowKey(name, ref))
		}
	}
}

// dropProgress deletes what is stored for the channels that have been removed.
func dropProgress(tx *fold.Tx, removed func(name string) bool) {
	for _, t := range []eventlog.Table{cursorsTable, waitingTable.Table, toldTable.Table} {
		var keys [][]byte
		for key := range tx.Side().Ascend(t, nil, nil) {
			if name, _, _ := bytes.Cut(key, []byte{0}); removed(string(name)) {
				keys = append(keys, bytes.Clone(key))
			}
		}
		for _, key := range keys {
			tx.Side().Delete(t, key)
		}
	}
}
