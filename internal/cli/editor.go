package cli

import (
	"cmp"
	"os"
	"os/exec"
	"os/signal"
	"strings"
)

// chosenEditor returns the user's editor, as a line for the shell.
func (a *app) chosenEditor() (string, error) {
	editor := cmp.Or(strings.TrimSpace(os.Getenv("VISUAL")), strings.TrimSpace(os.Getenv("EDITOR")))
	if editor == "" && !isTerminal(a.in) {
		return "", usage("neither VISUAL nor EDITOR is set, and there is no terminal for vi").
			WithHint("set EDITOR, or change files with `kata cron export` and `kata apply`")
	}
	return cmp.Or(editor, "vi"), nil
}

// runEditor waits for the editor even after an interrupt, since ending it would lose what was typed.
func (a *app) runEditor(editor, path string) error {
	// Some editors have their own use for Ctrl-C, and a second one would otherwise end this process.
	interrupts := make(chan os.Signal, 1)
	signal.Notify(interrupts, os.Interrupt)
	defer signal.Stop(interrupts)

	cmd := exec.Command("/bin/sh", "-c", editor+` "$@"`, "sh", path) //nolint:gosec // it is the user's own command
	cmd.Stdin, cmd.Stdout, cmd.Stderr = a.in, a.out, a.err
	if !isTerminal(a.out) {
		cmd.Stdout = a.err // a program reads the output
	}
	if err := cmd.Run(); err != nil {
		return invalid("the editor `%s` failed (%v), so nothing was saved", editor, err)
	}
	return nil
}
