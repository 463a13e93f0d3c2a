package channeltest

import (
	"bufio"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/katacron/katacron/internal/alert/notify/channel"
)

const (
	alertmanagerProgram = "prometheus-alertmanager"
	// The one receiver has no integration, so Alertmanager sends nothing on.
	alertmanagerConfig = "route: {receiver: nobody}\nreceivers: [{name: nobody}]\n"
)

var listeningLine = regexp.MustCompile(`msg="Listening on" address=(127\.0\.0\.1:\d+)`)

// Alertmanager is the real program, on loopback and without a cluster.
type Alertmanager struct {
	URL string
	// Webhook is a config that sends to it, and is named "alertmanager".
	Webhook channel.Webhook
}

// ActiveAlert is an alert as Alertmanager lists it.
type ActiveAlert struct {
	Fingerprint string            `json:"fingerprint"`
	Labels      map[string]string `json:"labels"`
	Annotations map[string]string `json:"annotations"`
	StartsAt    time.Time         `json:"startsAt"`
	EndsAt      time.Time         `json:"endsAt"`
}

// StartAlertmanager runs Alertmanager until the test ends. If it is not installed, the test is skipped,
// or fails if KATA_REQUIRE_ALERTMANAGER is 1.
func StartAlertmanager(t testing.TB) *Alertmanager {
	t.Helper()
	if _, err := exec.LookPath(alertmanagerProgram); err != nil {
		stop := t.Skipf
		if os.Getenv("KATA_REQUIRE_ALERTMANAGER") == "1" {
			stop = t.Fatalf
		}
		stop("this test needs Debian's package %s: %v", alertmanagerProgram, err)
	}
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "config.yml"), []byte(alertmanagerConfig), 0o600); err != nil {
		t.Fatal(err)
	}
	// It picks its own port and logs it, because a port that was free a moment ago may be taken.
	cmd := exec.CommandContext(t.Context(), alertmanagerProgram, "--config.file=config.yml", "--storage.path=data",
		"--web.listen-address=127.0.0.1:0", "--cluster.listen-address=")
	cmd.Dir = dir
	stderr, err := cmd.StderrPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() }) // the end of the test's context has killed it
	giveUp := time.AfterFunc(time.Minute, func() { _ = cmd.Process.Kill() })
	defer giveUp.Stop()

	var logged []string
	for lines := bufio.NewScanner(stderr); lines.Scan(); {
		if found := listeningLine.FindStringSubmatch(lines.Text()); found != nil {
			go func() { _, _ = io.Copy(io.Discard, stderr) }()
			url := "http://" + found[1]
			return &Alertmanager{url, channel.Webhook{Name: "alertmanager", Format: "alertmanager", URL: url}}
		}
		logged = append(logged, lines.Text())
	}
	t.Fatalf("Alertmanager did not start:\n%s", strings.Join(logged, "\n"))
	return nil
}

// Active returns the alerts that have not ended.
func (a *Alertmanager) Active(t testing.TB) (alerts []ActiveAlert) {
	t.Helper()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: time.Minute}
	res, err := client.Get(a.URL + "/api/v2/alerts")
	if err != nil {
		t.Fatal(err)
	}
	defer res.Body.Close()
	if err := json.UnmarshalRead(res.Body, &alerts); err != nil {
		t.Fatalf("Alertmanager answered %s: %v", res.Status, err)
	}
	return alerts
}
