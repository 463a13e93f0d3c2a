package console

import (
	"cmp"
	"net/http"

	"github.com/katacron/katacron/proto"
)

func (v *pageRequest) fleet() error {
	var p struct {
		proto.FederationStatus
		Quarantine proto.QuarantineList
		Next       string
	}
	after, err := optionalUID(v.query("after"))
	quarantine := "/federation/quarantine?limit=25"
	if !after.IsZero() {
		quarantine += "&cursor=" + after.String()
	}
	statusErr := v.call(http.MethodGet, v.inProject("/federation"), nil, &p.FederationStatus)
	quarantineErr := v.call(http.MethodGet, v.inProject(quarantine), nil, &p.Quarantine)
	if err := cmp.Or(err, statusErr, quarantineErr); err != nil {
		return err
	}
	if next := p.Quarantine.NextCursor; !next.IsZero() {
		p.Next = v.link("after", next.String())
	}
	return v.show("fleet", "Fleet", &p)
}
