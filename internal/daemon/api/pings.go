package api

import (
	"net/http"

	"github.com/katacron/katacron/proto"
)

// pingRoutes need the write role even to read. A URL outlasts the token that has asked for it, and reports in no
// token's name.
func (s *server) pingRoutes() {
	for _, secret := range []struct{ id, path, noun string }{
		{"CronJobPingURL", cronPath + "/jobs/{" + cronUID + "}/ping-url", "an external job's ping URL"},
		{"CronPingKey", cronPath + "/ping-key", "the project's ping key"},
	} {
		write(s, op{
			id:      "issue" + secret.id,
			method:  http.MethodPost,
			path:    secret.path,
			need:    writeProject,
			summary: "Read " + secret.noun + ", and make it if there is none",
		}, issuePingURL(false))
		write(s, op{
			id:      "rotate" + secret.id,
			method:  http.MethodPost,
			path:    secret.path + "/rotate",
			need:    writeProject,
			revokes: true,
			summary: "Revoke " + secret.noun + ", and make a new one",
		}, issuePingURL(true))
	}
}

func issuePingURL(rotate bool) func(*call, *proto.ActorRequest) (proto.PingURL, error) {
	return func(c *call, in *proto.ActorRequest) (proto.PingURL, error) {
		out, err := c.Pings.Issue(c.tx, c.target(cronUID, in.Actor), rotate)
		scheme := "http://"
		if c.r.TLS != nil {
			scheme = "https://"
		}
		out.URL = scheme + c.r.Host + out.Path
		return out, err
	}
}
