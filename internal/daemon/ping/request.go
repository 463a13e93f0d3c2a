package ping

import (
	"errors"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"github.com/katacron/katacron/proto"
)

// signal is what a ping says of a run.
type signal int

const (
	signalSuccess signal = iota
	signalFailure
	signalStart
	signalLog
)

// request is what the URL of a ping says.
type request struct {
	// secret is a job's UUID or, if there is a slug, a project's key.
	secret, slug string
	signal       signal
	// outcome is the summary of a run that the ping ends.
	outcome string
	// key is the occurrence key for the ping's rid, if it has one.
	key    string
	create bool
}

const (
	maxSlugBytes  = 100
	maxExitStatus = 255
)

var (
	uuidForm    = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)
	segmentForm = regexp.MustCompile(`^[A-Za-z0-9_-]+$`)
	numberForm  = regexp.MustCompile(`^[0-9]+$`)
)

// parse reads a URL as Healthchecks' routes do. So a UUID that is followed by no known suffix is read as a key with
// a slug, and only a UUID may be followed by a bare slash.
func parse(u *url.URL) (req request, err error) {
	var rest string
	req.secret, rest, _ = strings.Cut(strings.TrimPrefix(u.Path, proto.PingPath), "/")
	err = errNotFound
	if uuidForm.MatchString(req.secret) {
		err = req.readSuffix(rest)
	}
	if errors.Is(err, errNotFound) {
		err = req.readSlug(rest)
	}
	if err != nil {
		return req, err
	}
	query := u.Query()
	req.create = query.Get("create") == "1"
	rid := strings.ToLower(query.Get("rid"))
	if query.Has("rid") && !uuidForm.MatchString(rid) {
		return req, errInvalidRID
	}
	// A rid is shown with its run. One that is the secret itself tells no two runs apart anyway.
	if rid != "" && rid != req.secret {
		req.key = proto.PingKeyPrefix + rid
	}
	return req, nil
}

func (r *request) readSlug(path string) error {
	slug, suffix, hasSuffix := strings.Cut(path, "/")
	switch {
	case !segmentForm.MatchString(slug), hasSuffix && suffix == "":
		return errNotFound
	case slug != strings.ToLower(slug), len(slug) > maxSlugBytes:
		return errInvalidURL
	case strings.Contains(slug, r.secret) && len(r.secret) == keyChars:
		return errInvalidURL // it could become a job's name
	}
	r.slug = slug
	return r.readSuffix(suffix)
}

func (r *request) readSuffix(suffix string) error {
	switch {
	case suffix == "":
		r.signal = signalSuccess
	case suffix == "start":
		r.signal = signalStart
	case suffix == "log":
		r.signal = signalLog
	case suffix == "fail":
		r.signal, r.outcome = signalFailure, "a ping reported a failure"
	case numberForm.MatchString(suffix):
		status, err := strconv.Atoi(suffix)
		if err != nil || status > maxExitStatus {
			return errInvalidURL
		}
		r.signal, r.outcome = signalSuccess, "exit status "+strconv.Itoa(status)
		if status != 0 {
			r.signal = signalFailure
		}
	default:
		return errNotFound
	}
	return nil
}
