package console_test

import (
	"net/url"
	"strings"
	"testing"
	"time"
)

func TestALinkWorksOnceAndNotForLong(t *testing.T) {
	s := newSite(t)
	used, late := s.link(s.Token), s.link(s.Token)
	s.stranger().redeem(used).is(200).says("Attention")
	s.stranger().redeem(used).is(401)
	s.Advance(6 * time.Minute)
	s.stranger().redeem(late).is(401)
}

func TestASessionEndsWithItsTokenOrItsTime(t *testing.T) {
	s := newSite(t)
	token := s.Do("POST tokens", `{"actor":"builder","role":"write"}`)
	builder, owner := s.signIn(token.Text("plaintext")), s.signIn(s.Token)
	s.Do("DELETE tokens/"+token.Text("token.id"), "")
	builder.get("jobs").is(401).says("revoked")
	owner.get("jobs").is(200)
	s.Advance(13 * time.Hour)
	owner.get("jobs").is(401)
}

func TestASessionHasItsTokensRights(t *testing.T) {
	s := newSite(t)
	s.Do("POST projects", `{"name":"private"}`)
	uid, issue := s.job("backup").Text("job.uid"), s.request("Look", "ops", "please")
	reader := s.signIn(s.Do("POST tokens", `{"actor":"auditor","role":"read","project":"fleet"}`).Text("plaintext"))
	writer := s.signIn(s.Do("POST tokens", `{"actor":"builder","role":"write"}`).Text("plaintext"))
	reader.get("jobs/"+uid).is(200).omits("Pause", "private")
	reader.get("../private/jobs").is(404)
	for path, form := range map[string]url.Values{
		"jobs/" + uid + "/pause":       {},
		"jobs/" + uid + "/trigger":     {},
		"edit":                         writer.get("edit").form(),
		"requests/" + issue + "/clear": writer.get("inbox").form(),
	} {
		reader.send(path, form).is(403)
		writer.send(path, form).is(200)
	}
	s.Get("projects/fleet/cron/jobs/"+uid+"/history").Want("versions.1.author", "builder")
}

func TestAnOperatorsSessionActsOnJobsAndEditsNone(t *testing.T) {
	s := newSite(t)
	uid, issue := s.job("backup").Text("job.uid"), s.request("Look", "ops", "please")
	operator := s.signIn(s.Do("POST tokens", `{"actor":"oncall","role":"operate"}`).Text("plaintext"))
	operator.get("jobs/" + uid).is(200).says("Pause").says("Trigger now").omits("edit?job=")
	operator.get("jobs").is(200).omits("New job")
	operator.get("edit").is(403).says("write role")
	operator.send("edit", s.signIn(s.Token).get("edit").form()).is(403)
	for _, verb := range []string{"trigger", "pause", "resume"} {
		operator.send("jobs/"+uid+"/"+verb, url.Values{}).is(200)
	}
	operator.send("requests/"+issue+"/clear", operator.get("inbox").form()).is(200)
}

func TestOtherSitesAndHostNamesAreRefused(t *testing.T) {
	s := newSite(t)
	uid, v := s.job("backup").Text("job.uid"), s.signIn(s.Token)
	for _, header := range [][]string{
		{"Sec-Fetch-Site", "cross-site"},
		{"Sec-Fetch-Site", "same-site"},
		{"Origin", "http://127.0.0.1:1"},
		{"Origin", "null"},
	} {
		v.send("jobs/"+uid+"/pause", url.Values{}, header...).is(403)
		s.stranger().redeem(s.link(s.Token), header...).is(403)
	}
	s.Get("projects/fleet/cron/jobs/"+uid).Want("job.definition.enabled", "true")

	s.stranger().get("", "Host", "hub.test").is(421)
	ask := s.Request("POST console/links", nil)
	ask.Host = "hub.test"
	s.Send(ask).WantStatus(200)
	s.stranger().get("", "Host", "hub.test").is(200)
	s.stranger().get("", "Host", "rebound.test").is(421)
}

func TestNeitherTheAddressNorTheCookieIsASession(t *testing.T) {
	s := newSite(t)
	v, other := s.signIn(s.Token), s.stranger()
	other.base = v.base
	other.get("jobs").is(401)
	for _, path := range []string{"/", "/ui/", "/ui/s/GUESS/"} {
		if u, _ := url.Parse(s.URL + path); len(v.client.Jar.Cookies(u)) > 0 {
			t.Errorf("a server on another port would get the cookie at %s", path)
		}
	}
}

func TestUsersTextStaysText(t *testing.T) {
	s := newSite(t)
	job := s.define(markup, definition("0 3 * * *", `"command":"</textarea>`+markup+`"`))
	s.run(job, markup, "failed", markup)
	s.request(markup, "ops", markup)
	v, uid := s.signIn(s.Token), job.Text("job.uid")
	paths := []string{
		"", "jobs", "jobs/" + uid, "edit?job=" + uid, "timeline", "inbox", "events",
		"inbox?for=" + url.QueryEscape(markup),
	}
	for _, path := range paths {
		p := v.get(path).is(200).says(markup)
		policy := p.header.Get("Content-Security-Policy")
		if strings.Contains(p.body, "<img src=x") || !strings.HasPrefix(policy, "default-src 'none'") {
			t.Errorf("%s has the markup unescaped, or no policy", path)
		}
	}
}

func TestFormIsBoundedAndAStrangersMoreSo(t *testing.T) {
	s := newSite(t)
	s.stranger().send("", url.Values{"code": {strings.Repeat("x", 4<<10)}}).is(413).says("4 KiB")
	s.signIn(s.Token).send("edit", url.Values{"name": {strings.Repeat("x", 3<<20)}}).is(413).says("3072 KiB")
}
