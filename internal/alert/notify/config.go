// Package notify posts inbox requests to endpoints that the daemon's own config
// names: in order, at least once, and signed as Standard Webhooks specifies.
package notify

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/katacron/katacron/internal/textio"
	"github.com/katacron/katacron/proto"
)

// Config is one endpoint. Its URL may be a secret too, as a chat tool's is, and is never shown.
type Config struct {
	// Name identifies the endpoint's cursor, so that it keeps its place in the log when its URL changes.
	Name       string `toml:"name"`
	URL        string `toml:"url"`
	Secret     string `toml:"secret"`
	SecretFile string `toml:"secret_file"`
	// Projects and For, if set, are the only projects and inbox addresses whose requests it gets.
	Projects []string `toml:"projects"`
	For      []string `toml:"for"`
}

const (
	secretPrefix             = "whsec_"
	minKeyBytes, maxKeyBytes = 24, 64
)

// Endpoint is a Config that has been checked.
type Endpoint struct {
	Config
	key []byte
}

// Endpoints checks the configs, and reads their secrets.
func Endpoints(configs []Config) (all []Endpoint, err error) {
	for i, c := range configs {
		c.Name = cmp.Or(c.Name, "default")
		key, err := c.key()
		if u, bad := url.Parse(c.URL); bad != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
			err = proto.Errorf(proto.CodeValidation, "url must start with http:// or https://")
		}
		if slices.ContainsFunc(all, func(e Endpoint) bool { return e.Name == c.Name }) {
			err = proto.Errorf(proto.CodeValidation, "each needs a name of its own")
		}
		if err := cmp.Or(err, proto.CheckActor("name", c.Name)); err != nil {
			e := proto.AsError(err)
			return nil, proto.Errorf(proto.CodeValidation, "webhooks[%d]: %s", i, e.Message).WithHint("%s", e.Hint)
		}
		all = append(all, Endpoint{c, key})
	}
	return all, nil
}

func (c *Config) key() ([]byte, error) {
	secret := c.Secret
	if c.SecretFile != "" {
		file, err := os.Open(c.SecretFile)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		text, err := textio.Read(file, 1<<10)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", c.SecretFile, err)
		}
		secret = string(text)
	}
	key, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(strings.TrimSpace(secret), secretPrefix))
	if err != nil || len(key) < minKeyBytes || len(key) > maxKeyBytes || c.Secret != "" && c.SecretFile != "" {
		return nil, proto.Errorf(proto.CodeValidation,
			"needs either secret or secret_file, with %s and %d to %d bytes in base64",
			secretPrefix, minKeyBytes, maxKeyBytes).
			WithHint(`make one with: echo "%s$(head -c 32 /dev/urandom | base64)"`, secretPrefix)
	}
	return key, nil
}

func (e *Endpoint) sign(id string, timestamp int64, body []byte) string {
	mac := hmac.New(sha256.New, e.key)
	_, _ = fmt.Fprintf(mac, "%s.%d.%s", id, timestamp, body) // writing to a hash cannot fail
	return "v1," + base64.StdEncoding.EncodeToString(mac.Sum(nil))
}

func (e *Endpoint) wants(project *proto.Project, address string) bool {
	listed := slices.Contains(e.Projects, project.Name) || slices.Contains(e.Projects, project.UID.String())
	wantsProject := len(e.Projects) == 0 || listed
	wantsAddress := len(e.For) == 0 || slices.Contains(e.For, address)
	return wantsProject && wantsAddress
}
