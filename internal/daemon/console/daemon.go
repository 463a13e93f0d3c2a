package console

import (
	"net/http"
	"net/url"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/proto"
)

// daemon shows what belongs to no project: the daemon's own alerts, its cluster, its backups and its channels.
func (v *pageRequest) daemon() error {
	var p struct {
		proto.DaemonStatus
		Cluster proto.ClusterStatus
		Alerts  concernList
		// SeesAll is false for a token that is confined to a project.
		SeesAll, IsAdmin bool
		Session          string
	}
	p.SeesAll, p.IsAdmin, p.Session = v.caller.Permit(readDaemon) == nil, v.caller.Permit(adminDaemon) == nil, v.Session
	err := v.call(http.MethodGet, "/status", nil, &p.DaemonStatus)
	if err == nil && p.SeesAll {
		err = v.call(http.MethodGet, "/cluster", nil, &p.Cluster)
	}
	if err == nil {
		err = v.findTroubles()
	}
	if err == nil {
		err = v.Store.View(func(view *fold.View) error {
			p.Alerts = v.readConcerns(view, proto.Project{}, v.Base, v.Troubles.daemon)
			return nil
		})
	}
	if err != nil {
		return err
	}
	return v.show("daemon", "Daemon", &p)
}

func (v *pageRequest) testChannel() error {
	var trial proto.ChannelTrial
	path := "/alerts/channels/" + url.PathEscape(v.field("name")) + "/test"
	if err := v.call(http.MethodPost, path, nil, &trial); err != nil {
		return err
	}
	if !trial.OK {
		return &answer{Title: trial.Name + " did not take the message", Text: trial.Answer, IsRefusal: true}
	}
	return &answer{Title: trial.Name + " took the message", Text: trial.Answer}
}
