package cli

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"

	"github.com/katacron/katacron/internal/jobfile"
	"github.com/katacron/katacron/internal/textio"
	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

// editRun is one run of `kata cron job edit` or `kata cron workflow edit`.
type editRun[D proto.Definition, One, Many any] struct {
	*definitions[D, One, Many]
	force  bool
	editor string

	// inside is the project that has the record.
	inside proto.Project
	// base is the version that saving replaces. It is the one that was opened, until a conflict has been shown.
	base proto.Record[D]
	// path is the file that the user edits, and opened is what it held at first.
	path   string
	opened []byte
}

func (d *definitions[D, One, Many]) editCommand() *cobra.Command {
	r := &editRun[D, One, Many]{definitions: d}
	cmd := d.on("edit", "Change a "+d.noun+" in your editor", r.run)
	cmd.Long = "Open a " + d.noun + " as short YAML in $VISUAL or $EDITOR, and save it when the editor ends.\n" +
		"If it cannot be saved, as when somebody else has changed it meanwhile, your text is kept."
	cmd.Flags().BoolVar(&r.force, "force", false, forceHelp)
	return cmd
}

func (r *editRun[D, One, Many]) run(p client.Project, uid proto.UID) (err error) {
	if r.editor, err = r.chosenEditor(); err != nil {
		return err
	}
	if err := r.load(p, uid); err != nil {
		return err
	}
	// The directory is private too, since editors put their swap and backup files beside the text.
	dir, err := os.MkdirTemp("", "kata-edit-")
	if err != nil {
		return err
	}
	r.path = filepath.Join(dir, jobfile.Key{Kind: jobfile.Kind(r.noun), Name: r.base.Name}.FileName())
	if err := os.WriteFile(r.path, r.opened, 0o600); err != nil {
		_ = os.RemoveAll(dir) // the first failure matters more
		return err
	}
	saved, err := r.editUntilAccepted()
	if err != nil {
		return err
	}
	if err := os.RemoveAll(dir); err != nil {
		r.note("%v", err)
	}
	return r.present(saved)
}

func (r *editRun[D, One, Many]) load(p client.Project, uid proto.UID) error {
	project, projectErr := p.Get(r.ctx)
	current, getErr := r.get(p, r.ctx, uid)
	live, listErr := r.liveRecords(p)
	if err := cmp.Or(projectErr, getErr, listErr); err != nil {
		return err
	}
	r.inside, r.base = project.Project, r.record(current)
	if r.base.Deleted() {
		return proto.Errorf(proto.CodeCronConflict, "the %s %q is deleted", r.noun, r.base.Name).
			WithHint("`%s` brings it back", r.commandLine("restore", "--latest"))
	}
	text, err := jobfile.Format(jobfile.NewCatalog(live.Jobs, live.Workflows), &r.base)
	const heading = "# Save this file and close the editor to change the %s. To change nothing, leave it as it is.\n%s"
	r.opened = fmt.Appendf(nil, heading, r.noun, text)
	return err
}

// editUntilAccepted returns the daemon's answer, or nil if there was nothing to save.
func (r *editRun[D, One, Many]) editUntilAccepted() (*One, error) {
	for {
		var saved *One
		err := r.runEditor(r.editor, r.path)
		if err == nil {
			saved, err = r.save()
		}
		if err == nil {
			return saved, nil
		}
		err = r.withKeptText(err)
		if r.json || !isTerminal(r.in) || r.ctx.Err() != nil {
			return nil, err
		}
		status := r.report(err)
		if r.base.Deleted() || r.ask("Edit it again?", "") != nil {
			return nil, quietExit(status)
		}
	}
}

func (r *editRun[D, One, Many]) save() (*One, error) {
	text, err := r.readText(r.path)
	if err != nil || bytes.Equal(text, r.opened) || jobfile.IsEmpty(r.path, text) {
		return nil, err
	}
	file, err := r.requestOf(r.path, text)
	if err != nil {
		return nil, err
	}
	// An edit can take long, and the daemon may have started again at another address.
	r.connected = nil
	c, err := r.connect()
	if err != nil {
		return nil, err
	}
	p := c.Project(r.inside.UID.String())
	file.Force = r.force
	version := versionFlags{expected: r.base.DefinitionEventUID.String()}
	if file.ExpectedEventUID, err = r.expectedOf(p, r.base.UID, file.ExpectedEventUID, version); err != nil {
		return nil, err
	}
	if err := r.complete(p, r.base.UID, file); err != nil {
		return nil, err
	}
	if len(jobfile.Changes(&r.base.Document, &proto.Document[D]{Name: file.Name, Definition: *file.Definition})) == 0 {
		return nil, nil
	}
	saved, err := r.send(p, r.base.UID, file)
	if err != nil {
		return nil, r.explainConflict(p, err)
	}
	return &saved, nil
}

// explainConflict says what others have changed since the base, and then makes their version the base.
func (r *editRun[D, One, Many]) explainConflict(p client.Project, refusal error) error {
	if proto.AsError(refusal).Code != proto.CodeCronConflict {
		return refusal
	}
	// The history is read last, so that it has every change up to the new base.
	answer, getErr := r.get(p, r.ctx, r.base.UID)
	history, historyErr := r.history(p, r.ctx, r.base.UID)
	current := r.record(answer)
	if getErr != nil || historyErr != nil || current.DefinitionEventUID == r.base.DefinitionEventUID {
		return refusal
	}
	e := proto.Errorf(proto.CodeCronConflict, "the %s %q changed while you were editing it", r.noun, r.base.Name)
	isBase := func(v proto.Version) bool { return v.EventUID == r.base.DefinitionEventUID }
	for _, v := range history.Versions[slices.IndexFunc(history.Versions, isBase)+1:] {
		for _, c := range v.Changes {
			e.Message += fmt.Sprintf("\n\t%s: %.200s -> %.200s, by %s",
				c.Field, cmp.Or(c.From, "(none)"), cmp.Or(c.To, "(none)"), text(v.Author))
		}
	}
	r.base = current
	if !current.Deleted() {
		e.Hint = "saving again undoes those changes, unless you make them in your text too"
	}
	return e.WithData("current", current)
}

// withKeptText adds to a refusal where the text is, and the command that saves it.
func (r *editRun[D, One, Many]) withKeptText(refusal error) error {
	e := *proto.AsError(refusal)
	if r.ctx.Err() != nil {
		e = *proto.Errorf(proto.CodeInternal, "interrupted")
	}
	update := []string{"--file", r.path}
	if r.force {
		update = append(update, "--force")
	}
	if r.backlog.discard {
		update = append(update, "--discard-missed")
	}
	command := r.commandLine("update", append(update, "--expected-event-uid", r.base.DefinitionEventUID.String())...)
	if r.base.Deleted() {
		command = r.commandLine("restore", "--latest") + " && " + r.commandLine("update", append(update, "--latest")...)
	}
	if e.Hint != "" {
		e.Hint += "; "
	}
	e.Hint += fmt.Sprintf("your text is kept in %s, and `%s` saves it", r.path, command)
	data := map[string]jsontext.Value{}
	_ = proto.Decode(e.Data, &data) // it may have none
	data["kept_file"], _ = proto.Encode(r.path)
	data["command"], _ = proto.Encode(command)
	e.Data, _ = proto.Encode(data)
	return &e
}

// commandLine returns a command on the record, which reaches the same project from any directory.
func (r *editRun[D, One, Many]) commandLine(verb string, flags ...string) string {
	words := slices.Concat([]string{"kata", "cron", r.noun, verb, r.base.UID.String()}, flags)
	for _, flag := range [][]string{
		{"--project", r.inside.Name}, {"--server", r.server}, {"--daemon", r.daemon}, {"--as", r.as},
	} {
		if flag[1] != "" {
			words = append(words, flag...)
		}
	}
	return textio.ShellLine(words...)
}

// present prints the saved record, or says that nothing changed. A program gets the record in either case.
func (r *editRun[D, One, Many]) present(saved *One) error {
	if saved != nil {
		return r.showOrPipe(*saved, func(p page) {
			record := r.record(*saved)
			p.line("Saved the %s %s.", r.noun, record.Name)
			for _, c := range jobfile.Changes(&r.base.Document, &record.Document) {
				p.change(c)
			}
			if job, isJob := any(saved).(*proto.JobResponse); isJob && job.MatchingMachines != nil {
				p.line("%s", describeMatches(job))
			}
		})
	}
	if !r.json {
		r.note("Nothing changed.")
	}
	return r.showOrPipe(map[string]any{r.noun: r.base}, func(page) {})
}
