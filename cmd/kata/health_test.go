package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/katacron/katacron/proto"
)

// kataJSON runs kata in a script, and decodes what it prints even if it then exits with an error.
func kataJSON[T any](ts *testscript.TestScript, args ...string) (out T) {
	_ = ts.Exec("kata", append(args, "--json")...) // what is no JSON fails below
	ts.Check(json.Unmarshal([]byte(ts.ReadFile("stdout")), &out))
	return out
}

func cmdReport(ts *testscript.TestScript, _ bool, args []string) {
	job := kataJSON[proto.JobStatus](ts, "cron", "job", "status", args[0]).Job
	at := must(time.Parse(time.RFC3339, args[3]))
	var run proto.Observation
	run.JobUID, run.DefinitionEventUID, run.ExecutorLabel = job.UID, job.DefinitionEventUID, args[1]
	run.Status, run.Summary.Version, run.StartedAt = proto.RunStatus(args[2]), 1, at
	if run.Status != proto.RunRunning {
		run.EndedAt = at
	}
	ts.Check(os.WriteFile(ts.MkAbs("report.json"), must(proto.Encode(run)), 0o600))
	ts.Check(ts.Exec("kata", "cron", "run", "observe", proto.NewUID(at).String(), "--json-input", "report.json"))
}

func readBody(ts *testscript.TestScript, res *http.Response, err error) string {
	ts.Check(err)
	defer res.Body.Close()
	body := string(must(io.ReadAll(res.Body)))
	if res.StatusCode != http.StatusOK {
		ts.Fatalf("%s: %s", res.Status, body)
	}
	return body
}

func callAsOwner(ts *testscript.TestScript, method, path, body string) string {
	res, err := http.DefaultClient.Do(ownerRequest(ts, method, path, body))
	return readBody(ts, res, err)
}

// signInToConsole returns a function that reads a page of the console.
func signInToConsole(ts *testscript.TestScript) func(path string) string {
	browser := &http.Client{Jar: must(cookiejar.New(nil)), Transport: &http.Transport{DisableKeepAlives: true}}
	link := callAsOwner(ts, http.MethodPost, "/api/v1/console/links", `{"actor":"ops"}`)
	_, code, _ := strings.Cut(lookup(parseJSON(ts, link), "path"), "#")
	//nolint:bodyclose // readBody closes it
	first, err := browser.PostForm(ts.Getenv("URL")+"/ui/", url.Values{"code": {code}})
	readBody(ts, first, err)
	return func(path string) string {
		res, err := browser.Get(first.Request.URL.String() + path)
		return readBody(ts, res, err)
	}
}

// firstMatch returns the first group of a pattern in a text, or "".
func firstMatch(text, format string, args ...any) string {
	if match := regexp.MustCompile(fmt.Sprintf(format, args...)).FindStringSubmatch(text); match != nil {
		return match[1]
	}
	return ""
}

// cmdAgree requires that each place which shows a job's health shows the given state.
func cmdAgree(ts *testscript.TestScript, _ bool, args []string) {
	name, want := args[0], args[1]
	cmdAwait(ts, false, []string{"health/state", want, "cron", "job", "status", name})
	status := kataJSON[proto.JobStatus](ts, "cron", "job", "status", name)
	uid := status.Job.UID

	said := map[string]string{"job list": ""}
	for _, job := range kataJSON[proto.JobList](ts, "cron", "job", "list").Jobs {
		if job.UID == uid {
			said["job list"] = string(job.Health.State)
		}
	}

	_ = ts.Exec("kata", "doctor") // it fails while any job is in trouble
	said["doctor"] = firstMatch(ts.ReadFile("stdout"), `(?m)^(?:warn|fail) +jobs +\w+/%s is (\w+)\.`, name)
	if said["doctor"] == "" && !proto.HealthState(want).Troubled() {
		delete(said, "doctor") // it names only the jobs that are in trouble
	}

	metrics := callAsOwner(ts, http.MethodGet, "/metrics", "")
	said["metrics"] = firstMatch(metrics, `kata_job_health\{.*job_uid="%s".*state="(\w+)"\} 1`, uid)
	succeededAt := firstMatch(metrics, `kata_job_last_success_timestamp_seconds\{.*job_uid="%s".*\} (.+)`, uid)
	if want := fmt.Sprint(float64(max(status.Health.LastSuccessAt.Unix(), 0))); succeededAt != want {
		ts.Fatalf("the metrics have its last success at %q, and job status at %s", succeededAt, want)
	}

	page := signInToConsole(ts)
	said["the console's list"] = firstMatch(page("jobs"), `id="j%s".*?class="badge (\w+)"`, uid)
	said["the console's page"] = firstMatch(page("jobs/"+uid.String()), `id="heading".*?class="badge (\w+)"`)

	for place, state := range said {
		if state != want {
			ts.Fatalf("%s says %q, and job status says %s", place, state, want)
		}
	}
	ts.Check(ts.Exec("kata", "cron", "job", "status", name, "--json"))
}
