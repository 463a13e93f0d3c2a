package console

import (
	"crypto/rand"
	"maps"
	"strings"
	"sync"
	"time"

	"github.com/katacron/katacron/fold"
)

const (
	noticeParam    = "done"
	noticeLifetime = 20 * time.Second
)

// A condition says whether something is still so.
type condition func(*fold.View) bool

// notice tells what came of an action, on the page that follows it. An address holds only its ID, so that a crafted
// link cannot put its own text on a page.
type notice struct {
	text    string
	expires time.Time
	// holds is asked each time the page is drawn, so that the notice goes when somebody undoes what it tells of.
	holds condition
}

type notices struct {
	mu   sync.Mutex
	byID map[string]notice
}

func (all *notices) add(n notice, now time.Time) (id string) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.byID == nil {
		all.byID = map[string]notice{}
	}
	maps.DeleteFunc(all.byID, func(_ string, old notice) bool { return now.After(old.expires) })
	id = rand.Text()
	all.byID[id] = n
	return id
}

func (all *notices) find(id string, now time.Time) (notice, bool) {
	all.mu.Lock()
	defer all.mu.Unlock()
	n, found := all.byID[id]
	return n, found && !now.After(n.expires)
}

// done leads to a page of the project, with a notice. holds is nil for one that nothing can make untrue.
func (v *pageRequest) done(page, text string, holds condition) error {
	now, separator := v.Store.Now(), "?"
	if strings.Contains(page, "?") {
		separator = "&"
	}
	id := v.notices.add(notice{text: text, expires: now.Add(noticeLifetime), holds: holds}, now)
	redirect(v.w, v.Base+page+separator+noticeParam+"="+id)
	return nil
}

func (v *pageRequest) currentNotice() string {
	n, holds := v.notices.find(v.query(noticeParam), v.Store.Now())
	if holds && n.holds != nil {
		holds = false
		// If the store cannot be read, the notice cannot be confirmed.
		_ = v.Store.View(func(view *fold.View) error { holds = n.holds(view); return nil })
	}
	if !holds {
		return ""
	}
	return n.text
}
