package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"golang.org/x/sys/unix"
	"sigs.k8s.io/yaml"
)

const (
	examplesDir = "../../examples/"
	packageDir  = "../../scripts/package/"
)

func TestServiceExamplesUseRealCommandsFlagsAndVariables(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	units := must(filepath.Glob(examplesDir + "systemd/*.service"))
	units = append(units, must(filepath.Glob(examplesDir+"systemd/system/*.service"))...)
	var commands [][]string
	for _, path := range units {
		commands = append(commands, strings.Fields(strings.TrimPrefix(readUnit(path)["ExecStart"], "/usr/bin/env ")))
	}
	var entrypoint []string
	_, list, _ := strings.Cut(contents(examplesDir+"Containerfile"), "\nENTRYPOINT ")
	must(0, json.Unmarshal([]byte(list), &entrypoint))
	for _, argv := range append(commands, entrypoint) {
		if end := slices.Index(argv, "--"); end >= 0 {
			argv = argv[:end]
		}
		// The flags are parsed before the help is shown.
		if help := h.kata(append(argv[1:], "--help")...); !strings.Contains(help, strings.Join(argv[:2], " ")) {
			t.Errorf("%v has this help:\n%s", argv, help)
		}
	}

	variables := regexp.MustCompile(`KATA_[A-Z_]+`)
	known := variables.FindAllString(h.kata("up", "--help"), -1)
	others := []string{examplesDir + "Containerfile", examplesDir + "cloud-init.yaml", packageDir + "kata-up.env"}
	for _, path := range append(units, others...) {
		for _, variable := range variables.FindAllString(contents(path), -1) {
			if !slices.Contains(known, variable) {
				t.Errorf("%s has %s, and kata up knows only %v", path, variable, known)
			}
		}
	}
}

func TestThePackagesScriptsNameEverySystemUnit(t *testing.T) {
	names := regexp.MustCompile(`[\w-]+\.service`)
	var want []string
	for _, entry := range must(os.ReadDir(examplesDir + "systemd/system")) {
		want = append(want, entry.Name())
	}
	for _, file := range []string{"kata.preset", "postinstall.sh", "preremove.sh"} {
		got := slices.Compact(slices.Sorted(slices.Values(names.FindAllString(contents(packageDir+file), -1))))
		if !slices.Equal(got, want) {
			t.Errorf("%s names %v, and the units are %v", file, got, want)
		}
	}
}

func TestCloudInitsFileJoinsAMachineWhoseUnitRestartsWithoutHarmToARun(t *testing.T) {
	t.Parallel()
	var config struct {
		Files []struct{ Path, Permissions, Content string } `json:"write_files"`
	}
	must(0, yaml.Unmarshal([]byte(contents(examplesDir+"cloud-init.yaml")), &config))
	file, up := config.Files[0], readUnit(examplesDir+"systemd/system/kata-up.service")
	if up["EnvironmentFile"] != "-"+file.Path || file.Permissions != "0600" {
		t.Errorf("cloud-init writes %+v, and the unit reads %s", file, up["EnvironmentFile"])
	}
	for _, u := range []unit{up, readUnit(examplesDir + "systemd/kata-up.service")} {
		if u["KillMode"] != "process" || u["OOMPolicy"] != "continue" || u["RestartKillSignal"] != "SIGUSR1" {
			t.Errorf("with %v, systemd would end the runs or wait for them", u)
		}
	}

	hub, machine := newHost(t), newHost(t)
	serve(t, hub.path("home"))
	hub.kata("init", "fleet")
	var invitation struct {
		Code string `json:"code"`
	}
	must(0, json.Unmarshal([]byte(hub.kata("machine", "invite", "--json")), &invitation))
	environment := strings.ReplaceAll(file.Content, "YOUR_JOIN_CODE", invitation.Code)
	machine.env = append(machine.env, strings.Fields(environment)...)
	service := machine.startUnit(up, "--listen", "127.0.0.1:0")
	long := `[ -z "$KATA_JOIN_CODE" ] && until [ -e '` + hub.path("go") + `' ]; do sleep 0.05; done`
	hub.kata("cron", "job", "add", "long", "--manual", "--on", "role=web", "--", long)
	hub.kata("cron", "job", "trigger", "long")
	hub.awaitRun("long", `"running"`)

	if code := service.end(unix.SignalNum(up["RestartKillSignal"])); code != 0 {
		t.Errorf("the service exited with %d", code)
	}
	machine.startUnit(up, "--listen", "127.0.0.1:0")
	must(os.Create(hub.path("go"))).Close()
	hub.awaitRun("long", `"succeeded"`)
}

func TestPackageVersionsAreOrderedAsGoOrdersThem(t *testing.T) {
	t.Parallel()
	var versions []string
	for _, version := range []string{
		"devel",
		"v0.0.0-20300101000000-ffffffffffff",
		"v0.0.0-20300102000000-0123456789ab",
		"v0.0.0-20300102000000-0123456789ab+dirty",
		"v1.2.0",
		"v1.2.0+dirty",
		"v1.2.1-0.20300201000000-ffffffffffff",
		"v1.2.1-0.20300202000000-0123456789ab",
		"v1.2.1-beta-2",
		"v1.2.1-rc.2",
		"v1.2.1-rc.2.0.20300301000000-0123456789ab",
		"v1.2.1-rc.10",
		"v1.2.1",
		"v1.10.0",
	} {
		said := must(exec.Command("sh", packageDir+"version.sh", version).Output())
		versions = append(versions, strings.TrimSpace(string(said))+"-1")
	}
	for tool, isBefore := range map[string]func(a, b string) bool{
		"dpkg": func(a, b string) bool {
			// A version of a wrong form gets only a warning.
			said, err := exec.Command("dpkg", "--compare-versions", a, "lt", b).CombinedOutput()
			return err == nil && len(said) == 0
		},
		"rpm": func(a, b string) bool {
			said, _ := exec.Command("rpm", "--eval", `%[v"`+a+`" < v"`+b+`"]`).CombinedOutput()
			return string(said) == "1\n" && strings.Count(a+b, "-") == 2
		},
	} {
		t.Run(tool, func(t *testing.T) {
			if _, err := exec.LookPath(tool); err != nil && os.Getenv("KATA_REQUIRE_PACKAGERS") == "" {
				t.Skip(err)
			}
			for i, later := range versions[1:] {
				if !isBefore(versions[i], later) {
					t.Errorf("%s is not before %s", versions[i], later)
				}
			}
		})
	}
}
