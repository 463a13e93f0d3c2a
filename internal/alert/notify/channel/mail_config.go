package channel

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/mail"
	"net/netip"
	"regexp"
	"slices"
	"strings"
)

const (
	startTLS    = "starttls"
	implicitTLS = "implicit"
	noTLS       = "none"

	maxCAFileBytes = 1 << 20
)

var (
	mailPorts = map[string]int{startTLS: 587, implicitTLS: 465, noTLS: 25}
	hostName  = regexp.MustCompile(`^[\w.-]+$`)
	// loopbackHosts are those to which the mail library will send a password in the clear.
	loopbackHosts = []string{"localhost", "127.0.0.1", "::1"}
)

func (c *Channel) setUpMail(config Mail, dir string) error {
	m := &mailer{delivered: map[string][]string{}}
	c.service = m
	if err := cmp.Or(m.setServer(config, dir), m.setAddresses(config)); err != nil {
		return err
	}
	return m.setAccount(config, dir)
}

func (m *mailer) setServer(config Mail, dir string) error {
	m.host = strings.ToLower(strings.Trim(strings.TrimSpace(config.Host), "[]"))
	if _, err := netip.ParseAddr(m.host); err != nil && !hostName.MatchString(m.host) {
		return errors.New("host must be the server's name or address, without a scheme or port")
	}
	m.security = keyword(config.TLS)
	if m.security == "" {
		m.security = startTLS
		if config.Port == mailPorts[implicitTLS] {
			m.security = implicitTLS
		}
	}
	if mailPorts[m.security] == 0 {
		return errors.New("tls must be starttls, implicit or none")
	}
	m.port = cmp.Or(config.Port, mailPorts[m.security])
	if m.port < 1 || m.port > 65535 {
		return errors.New("port must be from 1 to 65535")
	}
	m.tls = &tls.Config{ServerName: m.host, MinVersion: tls.VersionTLS12}
	if config.CAFile == "" && len(config.CA) == 0 {
		return nil
	}
	if m.security == noTLS {
		return errors.New(`ca_file has no use with tls = "none"`)
	}
	certificates, err := config.authorities(dir)
	if err != nil {
		return fmt.Errorf("ca_file: %w", err)
	}
	m.tls.RootCAs = x509.NewCertPool()
	if !m.tls.RootCAs.AppendCertsFromPEM(certificates) {
		return errors.New("ca_file holds no certificate in PEM form")
	}
	return nil
}

func (m *mailer) setAddresses(config Mail) (err error) {
	if m.from, err = mail.ParseAddress(config.From); err != nil {
		return errors.New("from must be one mail address")
	}
	if len(config.To) == 0 {
		return errors.New("to must list at least one mail address")
	}
	for i, typed := range config.To {
		to, err := mail.ParseAddress(typed)
		if err != nil {
			return fmt.Errorf("to[%d] must be one mail address", i)
		}
		if !slices.ContainsFunc(m.to, func(earlier *mail.Address) bool { return earlier.Address == to.Address }) {
			m.to = append(m.to, to)
		}
	}
	return nil
}

func (m *mailer) setAccount(config Mail, dir string) (err error) {
	m.username = strings.TrimSpace(config.Username)
	if m.password, err = readSecret("password", config.Password, config.PasswordFile, dir); err != nil {
		return err
	}
	if (m.username == "") != (m.password == "") {
		return errors.New("needs both username and either password or password_file, or none of them")
	}
	if m.password != "" && m.security == noTLS && !slices.Contains(loopbackHosts, m.host) {
		return errors.New(`with tls = "none", a password may go only to localhost, 127.0.0.1 or ::1`)
	}
	// A server may echo the line that signs in, which is in base64.
	plain := inBase64("\x00" + m.username + "\x00" + m.password)
	m.secrets, err = newRedactor([]string{m.password, inBase64(m.password), plain})
	return err
}
