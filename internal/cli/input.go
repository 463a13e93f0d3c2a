package cli

import (
	"cmp"
	"errors"
	"io"
	"os"
	"os/user"
	"time"

	"github.com/katacron/katacron/internal/jobfile"
	"github.com/katacron/katacron/internal/textio"
	"github.com/katacron/katacron/proto"
)

// open opens a file that the user named; "-" is standard input.
func (a *app) open(path string) (io.ReadCloser, error) {
	if path == "-" {
		return io.NopCloser(a.in), nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, invalid("%v", err)
	}
	return file, nil
}

// inputName is what errors call a file that the user named.
func inputName(path string) string {
	if path == "-" {
		return jobfile.StandardInput
	}
	return path
}

func (a *app) readText(path string) ([]byte, error) {
	return a.readUpTo(path, proto.MaxRequestBytes, "a request")
}

// decodeFile reads a request file.
func (a *app) decodeFile(path string, into any) error {
	data, err := a.readText(path)
	if err != nil {
		return err
	}
	return proto.Decode(data, into)
}

func (a *app) readUpTo(path string, limit int, what string) ([]byte, error) {
	file, err := a.open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := textio.Read(file, limit)
	if errors.Is(err, textio.TooLarge(limit)) {
		return nil, proto.Errorf(proto.CodeTooLarge, "%s: %v (%d MiB) for %s", path, err, limit>>20, what)
	} else if err != nil {
		return nil, invalid("%v", err)
	}
	return data, nil
}

// actor returns who writes when no request file names an actor.
func (a *app) actor() string {
	if name := cmp.Or(a.as, os.Getenv("KATA_AUTHOR")); name != "" {
		return name
	}
	if login, err := user.Current(); err == nil {
		return login.Username
	}
	return ""
}

// actorOf decides who writes a request that may name its own actor.
func (a *app) actorOf(inBody string) (string, error) {
	if a.as != "" && inBody != "" && a.as != inBody {
		return "", invalid("actor: the request says %q and --as says %q; they must match", inBody, a.as)
	}
	return cmp.Or(inBody, a.actor()), nil
}

// inheritedTeammate is the flag, even an empty one, or else the environment.
func (a *app) inheritedTeammate() proto.Teammate {
	if a.given("teammate") {
		return proto.Teammate(a.teammate)
	}
	return proto.Teammate(os.Getenv("KATA_TEAMMATE"))
}

// optionalUID reads an argument that may be empty.
func optionalUID(name, value string) (proto.UID, error) {
	if value == "" {
		return proto.UID{}, nil
	}
	return requiredUID(name, value)
}

func requiredUID(name, value string) (proto.UID, error) {
	uid, err := proto.ParseUID(value)
	if err != nil {
		return uid, invalid("%s: %v", name, err)
	}
	return uid, nil
}

// instant reads a flag that may be empty, or "now".
func instant(name, value string, now func() (time.Time, error)) (time.Time, error) {
	switch value {
	case "":
		return time.Time{}, nil
	case "now":
		return now()
	}
	t, err := time.Parse(time.RFC3339, value)
	if err != nil {
		return t, invalid("%s: %q must be an RFC 3339 instant, such as 2026-10-06T09:00:00Z, or now", name, value)
	}
	return t, nil
}

// seconds reads a duration flag. It returns nil only if the flag was not given.
func (a *app) seconds(flag string, value time.Duration) (n *int64, err error) {
	if a.given(flag) {
		n = new(int64(value / time.Second))
	}
	if value < 0 || value%time.Second != 0 {
		err = invalid("--%s: %s must be a whole number of seconds, and not negative", flag, value)
	}
	return n, err
}

// expirySeconds reads --expires. One that is given must not come out as "never".
func (a *app) expirySeconds(d time.Duration) (int64, error) {
	if a.given("expires") && d < time.Second {
		return 0, invalid("--expires: must be at least 1s, not %s", d)
	}
	return int64(d / time.Second), nil
}
