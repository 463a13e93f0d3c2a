package console

import (
	"html/template"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/katacron/katacron/federation"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/alert/health"
	"github.com/katacron/katacron/internal/dispatch"
	"github.com/katacron/katacron/proto"
)

const (
	spokesPerPage      = 50
	quarantinedPerPage = 25
)

type spokeRow struct {
	proto.SpokeStatus
	Link link
}

// Skew says how the spoke's clock differs from the hub's.
func (s spokeRow) Skew() string {
	switch skew := (time.Duration(s.ClockSkewMS) * time.Millisecond).Round(time.Second); {
	case skew > 0:
		return span(skew) + " ahead"
	case skew < 0:
		return span(-skew) + " behind"
	default:
		return "in step"
	}
}

// quarantinedRow is a refused event with its text.
type quarantinedRow struct {
	proto.Quarantined
	Title, JSON string
	Why         template.HTML
	CanAdmin    bool
}

func (v *pageRequest) readQuarantined(view *fold.View, uid proto.UID) (quarantinedRow, error) {
	entry, err := federation.GetQuarantined(view, v.Project.UID, uid)
	row := quarantinedRow{Quarantined: entry, JSON: indented(jsontext.Value(entry.Event)), CanAdmin: v.can.Admin}
	row.Title = "An event that cannot be read"
	if entry.Type != "" {
		row.Title = capitalize(typeInWords(entry.Type))
	}
	if entry.Reason != nil {
		row.Why = v.linker(view, v.Project).prose(sentence(entry.Reason.Message))
	}
	return row, err
}

type fleetPage struct {
	proto.FederationStatus
	Query      string
	Rows       []spokeRow
	Pager      pager
	Quarantine []quarantinedRow
	Next       string
}

func (v *pageRequest) fleet() error {
	after, err := optionalUID(v.query("after"))
	if err != nil {
		return err
	}
	p := fleetPage{Query: v.query("q")}
	p.FederationStatus, err = v.Federation.PartialStatus(v.Project.UID,
		func(view *fold.View, all []*proto.Enrollment) (shown []*proto.Enrollment) {
			shown, p.Pager = pageOf(v, "page", v.findSpokes(view, all, p.Query), spokesPerPage)
			return shown
		})
	if err != nil {
		return err
	}
	if err := v.Store.View(func(view *fold.View) error {
		for _, spoke := range p.Spokes {
			row := spokeRow{spoke, link{Text: spoke.Name}}
			if m := health.EnrolledMachine(view.Machines(v.Project.UID), spoke.Actor); m != nil {
				row.Link.To = machineLink(m.Name)
			}
			p.Rows = append(p.Rows, row)
		}
		for entry := range view.Quarantine(v.Project.UID, after) {
			if len(p.Quarantine) == quarantinedPerPage {
				p.Next = v.link("after", p.Quarantine[quarantinedPerPage-1].UID.String()) + "#quarantine"
				break
			}
			row, err := v.readQuarantined(view, entry.UID)
			if err != nil {
				return err
			}
			p.Quarantine = append(p.Quarantine, row)
		}
		return nil
	}); err != nil {
		return err
	}
	return v.show("fleet", "Fleet", &p)
}

// findSpokes returns those whose names hold a text, starting with those that are not connected.
func (v *pageRequest) findSpokes(view *fold.View, all []*proto.Enrollment, text string) []*proto.Enrollment {
	isConnected := map[string]bool{}
	for _, spoke := range v.Health.Presences.Spokes(view, v.Project.UID) {
		isConnected[spoke.Name] = spoke.State == dispatch.Connected
	}
	slices.SortFunc(all, func(a, b *proto.Enrollment) int { return strings.Compare(a.Name, b.Name) })
	var away, connected []*proto.Enrollment
	for _, e := range all {
		switch {
		case !strings.Contains(strings.ToLower(e.Name), strings.ToLower(text)):
		case isConnected[e.Name]:
			connected = append(connected, e)
		default:
			away = append(away, e)
		}
	}
	return append(away, connected...)
}

func (v *pageRequest) quarantined() error {
	uid, err := v.uid()
	if err != nil {
		return err
	}
	var row quarantinedRow
	if err := v.Store.View(func(view *fold.View) (err error) {
		row, err = v.readQuarantined(view, uid)
		return err
	}); err != nil {
		return err
	}
	v.Section = "fleet"
	return v.show("quarantined", "In quarantine", &row)
}

func (v *pageRequest) retryQuarantined() error {
	return v.endQuarantine("retry", "The event has been taken into the project.")
}

func (v *pageRequest) discardQuarantined() error {
	const consequence = "What it would have changed is dropped for good. This cannot be undone."
	if err := v.confirm("Discard this event?", consequence, "Discard"); err != nil {
		return err
	}
	return v.endQuarantine("discard", "The event was discarded.")
}

func (v *pageRequest) endQuarantine(verb, done string) error {
	uid, err := v.uid()
	if err == nil {
		err = v.post("/federation/quarantine/"+uid.String()+"/"+verb, v.asActor(), nil)
	}
	if err != nil {
		return err
	}
	return v.done("fleet", done, nil)
}
