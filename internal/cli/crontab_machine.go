package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strings"

	"github.com/katacron/katacron/cron/schedule"
	"github.com/katacron/katacron/internal/jobfile/crontab"
)

// This file finds out what the import of a crontab needs to know about this machine.

// programDirs returns the PATH, and after it the system's directories, which a user's PATH often lacks.
func programDirs() []string {
	return append(filepath.SplitList(os.Getenv("PATH")), "/usr/sbin", "/sbin", "/usr/bin", "/bin")
}

// findCron returns the first cron daemon in the directories whose dialect is known, or two empty strings.
func findCron(dirs []string) (path string, dialect crontab.Dialect) {
	for _, dir := range dirs {
		for _, name := range []string{"cron", "crond"} {
			path := filepath.Join(dir, name)
			if !isProgram(path) {
				continue
			}
			program, _ := os.ReadFile(path) // one that cannot be read is not known
			if dialect := crontab.DialectOf(program); dialect != "" {
				return path, dialect
			}
		}
	}
	return "", ""
}

func isProgram(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && info.Mode().Perm()&0o111 != 0
}

func thisMachine() crontab.Machine {
	return crontab.Machine{
		Name: hostName(),
		HasUser: func(name string) bool {
			_, err := user.Lookup(name)
			return err == nil
		},
		HasProgram: func(name, crontabPath string) bool {
			if strings.Contains(name, "/") {
				return isProgram(name)
			}
			holdsIt := func(dir string) bool { return isProgram(filepath.Join(dir, name)) }
			return slices.ContainsFunc(append(filepath.SplitList(crontabPath), programDirs()...), holdsIt)
		},
	}
}

// ownPath prefers the path that was called, since a link outlasts the version that it points to.
func ownPath() (string, error) {
	if path, err := exec.LookPath(os.Args[0]); err == nil {
		return filepath.Abs(path)
	}
	return os.Executable()
}

func loginName() string {
	if login, err := user.Current(); err == nil {
		return login.Username
	}
	return fmt.Sprint(os.Getuid())
}

func hostName() string {
	name, _ := os.Hostname()
	return cmp.Or(name, "localhost")
}

// machineZone returns the zone that cron works in. The TZ of the user's shell has no say in that.
func machineZone(etc string) (string, error) {
	localtime := filepath.Join(etc, "localtime")
	if _, err := os.Stat(localtime); errors.Is(err, fs.ErrNotExist) {
		return "UTC", nil
	}
	link, _ := os.Readlink(localtime)
	_, linked, _ := strings.Cut(link, "zoneinfo/")
	written, _ := os.ReadFile(filepath.Join(etc, "timezone"))
	for _, name := range []string{strings.TrimPrefix(linked, "posix/"), strings.TrimSpace(string(written))} {
		if _, err := schedule.Zone(name); err == nil && name != "" {
			return name, nil
		}
	}
	return "", invalid("%s does not say which zone this machine is in", localtime).
		WithHint("pass --timezone, such as --timezone Europe/Berlin")
}
