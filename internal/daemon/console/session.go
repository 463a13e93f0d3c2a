package console

import (
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"maps"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/katacron/katacron/internal/daemon/auth"
	"github.com/katacron/katacron/proto"
)

const (
	linkLifetime    = 5 * time.Minute
	sessionLifetime = 12 * time.Hour
	// maxPerToken bounds a token's links, and separately its sessions. At the limit, a new one replaces that
	// token's oldest, and never another token's.
	maxPerToken = 32
	cookieName  = "kata_session"
)

// grant holds the token that a sign-in link, and then its session, acts with.
type grant struct {
	authorization string
	credential    auth.Credential
	actor         string
	// host is the name by which the token's holder reached the daemon.
	host    string
	expires time.Time
	// cookie is the hash of a session's cookie.
	cookie [sha256.Size]byte
}

// grants are keyed by the hash of their secret, so that the time a lookup takes reveals nothing about the secret.
type grants map[[sha256.Size]byte]grant

func hash(secret string) [sha256.Size]byte { return sha256.Sum256([]byte(secret)) }

func (all *grants) add(g grant) (secret string) {
	if *all == nil {
		*all = grants{}
	}
	var oldest [sha256.Size]byte
	held := 0
	for key, other := range *all {
		if other.credential == g.credential {
			held++
			if held == 1 || other.expires.Before((*all)[oldest].expires) {
				oldest = key
			}
		}
	}
	if held >= maxPerToken {
		delete(*all, oldest)
	}
	secret = rand.Text()
	(*all)[hash(secret)] = g
	return secret
}

// sessions live in memory, so a restart signs everyone out.
//
// A session takes two secrets: a cookie, and a key in its pages' path. Browsers
// share a host's cookies among its ports, but send this one only under that
// path, which a server on another port does not know. A copied address lacks the cookie.
type sessions struct {
	mu          sync.Mutex
	links, open grants
}

// lock takes the mutex, and drops the links and sessions that have expired.
func (s *sessions) lock(now time.Time) (unlock func()) {
	s.mu.Lock()
	for _, all := range []grants{s.links, s.open} {
		maps.DeleteFunc(all, func(_ [sha256.Size]byte, g grant) bool { return !now.Before(g.expires) })
	}
	return s.mu.Unlock
}

func (s *sessions) inUse(now time.Time) bool {
	defer s.lock(now)()
	return len(s.links)+len(s.open) > 0
}

func hostname(host string) string { return strings.ToLower((&url.URL{Host: host}).Hostname()) }

// independentOfDNS reports whether no DNS server can point the name elsewhere.
func independentOfDNS(name string) bool { return name == "localhost" || net.ParseIP(name) != nil }

func (g grant) allows(host string) bool {
	return independentOfDNS(hostname(host)) || hostname(host) == g.host
}

// allowsHost defeats DNS rebinding: a DNS name is allowed only if a token's holder has used it to ask for a link.
func (s *sessions) allowsHost(host string, now time.Time) bool {
	defer s.lock(now)()
	for _, all := range []grants{s.links, s.open} {
		for _, g := range all {
			if g.allows(host) {
				return true
			}
		}
	}
	return independentOfDNS(hostname(host))
}

func (s *sessions) redeem(code, host string, now time.Time) (key, cookie string, ok bool) {
	defer s.lock(now)()
	g, ok := s.links[hash(code)]
	if !ok || !g.allows(host) {
		return "", "", false
	}
	delete(s.links, hash(code))
	cookie = rand.Text()
	g.cookie, g.expires = hash(cookie), now.Add(sessionLifetime)
	return s.open.add(g), cookie, true
}

func (s *sessions) find(r *http.Request, now time.Time) (grant, bool) {
	defer s.lock(now)()
	if g, ok := s.open[hash(r.PathValue("key"))]; ok && g.allows(r.Host) {
		// Another port may have set a cookie of the same name.
		for _, cookie := range r.CookiesNamed(cookieName) {
			if sum := hash(cookie.Value); subtle.ConstantTimeCompare(sum[:], g.cookie[:]) == 1 {
				return g, true
			}
		}
	}
	return grant{}, false
}

func (s *sessions) end(key string, now time.Time) {
	defer s.lock(now)()
	delete(s.open, hash(key))
}

// Link makes a sign-in link for the token of r, a request that the API has authenticated.
func (c *Console) Link(r *http.Request, actor string) (proto.ConsoleLink, error) {
	now, header := c.Store.Now(), r.Header.Get("Authorization")
	credential, err := auth.Parse(header, c.OwnerToken)
	if err != nil {
		return proto.ConsoleLink{}, err
	}
	g := grant{
		authorization: header,
		credential:    credential,
		actor:         actor,
		host:          hostname(r.Host),
		expires:       now.Add(linkLifetime),
	}
	unlock := c.sessions.lock(now)
	code := c.sessions.links.add(g)
	unlock()
	wake(c.linkMade)
	// As a fragment, the code reaches no proxy's log, and no link preview uses it up.
	return proto.ConsoleLink{Path: root + "#" + code, ExpiresAt: g.expires}, nil
}

// wake signals a waiter without blocking.
func wake(waiter chan<- struct{}) {
	select {
	case waiter <- struct{}{}:
	default:
	}
}

func sessionPath(key string) string { return root + "s/" + url.PathEscape(key) + "/" }

func setCookie(w http.ResponseWriter, r *http.Request, key, value string, lifetime time.Duration) {
	http.SetCookie(w, &http.Cookie{ //nolint:gosec // a Secure cookie would not come back over plain HTTP
		Name:     cookieName,
		Value:    value,
		Path:     sessionPath(key),
		MaxAge:   int(lifetime.Seconds()),
		HttpOnly: true,
		SameSite: http.SameSiteLaxMode,
		Secure:   r.TLS != nil || strings.HasPrefix(r.Header.Get("Origin"), "https:"),
	})
}

func (c *Console) signInPage(w http.ResponseWriter, _ *http.Request) {
	c.render(w, http.StatusOK, "signin", "")
}

func (c *Console) signIn(w http.ResponseWriter, r *http.Request) {
	if err := parseForm(w, r, maxSignInBytes); err != nil {
		e := proto.AsError(err)
		c.render(w, e.Code.Status(), "signin", sentence(e.Message))
		return
	}
	key, cookie, ok := c.sessions.redeem(r.PostFormValue("code"), r.Host, c.Store.Now())
	if !ok {
		c.render(w, http.StatusUnauthorized, "signin", "That link has been used, or has expired.")
		return
	}
	setCookie(w, r, key, cookie, sessionLifetime)
	path := sessionPath(key)
	if project := r.URL.Query().Get("project"); project != "" {
		path += "p/" + url.PathEscape(project) + "/"
	}
	redirect(w, path)
}

func (v *pageRequest) signOut() error {
	v.sessions.end(v.r.PathValue("key"), v.Store.Now())
	setCookie(v.w, v.r, v.r.PathValue("key"), "", -time.Second)
	redirect(v.w, root)
	return nil
}

func redirect(w http.ResponseWriter, path string) {
	w.Header().Set("Location", path)
	w.WriteHeader(http.StatusSeeOther)
}
