package channel

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/katacron/katacron/internal/textio"
	"github.com/katacron/katacron/proto"
)

const maxSecretFileBytes = 4 << 10

// Config holds the channels of a daemon's config file.
type Config struct {
	Webhooks []Webhook `toml:"webhooks"`
	Mail     []Mail    `toml:"mail"`
}

// Webhook is an HTTP endpoint. Its URL may be a secret too, as a chat tool's is, and is never shown.
type Webhook struct {
	// Name identifies the channel, so that it keeps its place in the log when its URL changes.
	Name           string            `toml:"name"`
	URL            string            `toml:"url"`
	Format         string            `toml:"format"`
	Secret         string            `toml:"secret"`
	SecretFile     string            `toml:"secret_file"`
	RoutingKey     string            `toml:"routing_key"`
	RoutingKeyFile string            `toml:"routing_key_file"`
	Headers        map[string]string `toml:"headers"`
	Template       string            `toml:"template"`
	Projects       []string          `toml:"projects"`
	For            []string          `toml:"for"`
}

// Mail is an SMTP server, and the addresses to write to through it.
type Mail struct {
	Name   string `toml:"name"`
	Host   string `toml:"host"`
	Port   int    `toml:"port"`
	TLS    string `toml:"tls"`
	CAFile string `toml:"ca_file"`
	// CA is the text of that file, in a config that Portable has made.
	CA           []byte   `toml:"-"`
	Username     string   `toml:"username"`
	Password     string   `toml:"password"`
	PasswordFile string   `toml:"password_file"`
	From         string   `toml:"from"`
	To           []string `toml:"to"`
	Projects     []string `toml:"projects"`
	For          []string `toml:"for"`
}

// New checks the config and reads its secret files, whose relative paths are in dir. It connects to nothing.
// An error has the code proto.CodeValidation, names the entry, and shows no secret.
func New(config Config, dir string) ([]*Channel, error) {
	var all []*Channel
	for i, entry := range config.Webhooks {
		c := &Channel{Name: cmp.Or(entry.Name, "default"), Projects: entry.Projects, For: entry.For}
		if err := cmp.Or(checkName(c.Name, all), c.setUpWebhook(entry, dir)); err != nil {
			return nil, entryError("webhooks", i, err)
		}
		all = append(all, c)
	}
	for i, entry := range config.Mail {
		c := &Channel{Name: cmp.Or(entry.Name, "mail"), Projects: entry.Projects, For: entry.For}
		if err := cmp.Or(checkName(c.Name, all), c.setUpMail(entry, dir)); err != nil {
			return nil, entryError("mail", i, err)
		}
		all = append(all, c)
	}
	return all, nil
}

// Portable returns a config that holds the contents of its files in place of their names, and so works on any machine.
func (c Config) Portable(dir string) (Config, error) {
	var failures []error
	inline := func(key string, value, file *string) {
		secret, err := readSecret(key, *value, *file, dir)
		if !utf8.ValidString(secret) {
			err = proto.Errorf(proto.CodeValidation, "%s_file: must hold UTF-8 text, to be shared in a cluster", key)
		}
		*value, *file, failures = secret, "", append(failures, err)
	}
	c.Webhooks, c.Mail = slices.Clone(c.Webhooks), slices.Clone(c.Mail)
	for i := range c.Webhooks {
		w := &c.Webhooks[i]
		inline("secret", &w.Secret, &w.SecretFile)
		inline("routing_key", &w.RoutingKey, &w.RoutingKeyFile)
	}
	for i := range c.Mail {
		m := &c.Mail[i]
		inline("password", &m.Password, &m.PasswordFile)
		certificates, err := m.authorities(dir)
		m.CA, m.CAFile, failures = certificates, "", append(failures, err)
	}
	return c, errors.Join(failures...)
}

func (m Mail) authorities(dir string) ([]byte, error) {
	if m.CAFile == "" {
		return m.CA, nil
	}
	return readFile(m.CAFile, dir, maxCAFileBytes)
}

func checkName(name string, earlier []*Channel) error {
	if slices.ContainsFunc(earlier, func(c *Channel) bool { return c.Name == name }) {
		return fmt.Errorf("each needs a name of its own, and %q is taken", name)
	}
	return proto.CheckActor("name", name)
}

func entryError(table string, index int, err error) error {
	e := proto.AsError(err)
	return proto.Errorf(proto.CodeValidation, "%s[%d]: %s", table, index, e.Message).WithHint("%s", e.Hint)
}

// keyword returns a choice such as a format's name in the one spelling that the code compares.
func keyword(typed string) string {
	return strings.NewReplacer(" ", "", "-", "", "_", "").Replace(strings.ToLower(strings.TrimSpace(typed)))
}

// readSecret returns the secret that the config gives under key, or in the file under key_file.
func readSecret(key, value, file, dir string) (string, error) {
	if file == "" {
		return value, nil
	}
	if value != "" {
		return "", fmt.Errorf("needs either %s or %s_file, not both", key, key)
	}
	text, err := readFile(file, dir, maxSecretFileBytes)
	if err != nil {
		return "", fmt.Errorf("%s_file: %w", key, err)
	}
	if strings.TrimSpace(string(text)) == "" {
		return "", fmt.Errorf("%s_file is empty", key)
	}
	return strings.TrimRight(string(text), "\r\n"), nil
}

// readFile leaves the path out of its errors, because a secret may have been put in its place by mistake.
func readFile(path, dir string, limit int) (text []byte, err error) {
	if !filepath.IsAbs(path) {
		path = filepath.Join(dir, path)
	}
	file, err := os.Open(path)
	if err == nil {
		defer file.Close()
		text, err = textio.Read(file, limit)
	}
	if withPath, ok := errors.AsType[*os.PathError](err); ok {
		return nil, withPath.Err
	}
	return text, err
}
