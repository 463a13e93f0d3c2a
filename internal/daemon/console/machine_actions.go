package console

import (
	"cmp"
	"maps"
	"net/url"
	"strconv"
	"strings"
	"unicode"

	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/dispatch"
	"github.com/katacron/katacron/proto"
)

// changeMachine sends a command about the machine that the form names.
func (v *pageRequest) changeMachine(verb string, request any) (proto.MachineDetails, error) {
	var out proto.MachineResponse
	err := v.post("/machines/"+url.PathEscape(v.r.PostFormValue("name"))+"/"+verb, request, &out)
	return out.Machine, err
}

// doneWithMachine leads to a machine's page, with a notice that stays for as long as the machine is like that.
func (v *pageRequest) doneWithMachine(changed *proto.MachineDetails, text string) error {
	project, rule := v.Project.UID, v.Health
	return v.done(machineLink(changed.Name), text, func(view *fold.View) bool {
		m, err := dispatch.FindMachine(view, project, changed.Name)
		if err != nil {
			return false
		}
		now := rule.Listed(view, project, m)
		drainsAlike := now.Drained == changed.Drained && now.ResumesAt.Equal(changed.ResumesAt)
		return drainsAlike && maps.Equal(now.Tags, changed.Tags)
	})
}

func (v *pageRequest) drainMachine() error {
	seconds, err := secondsIn("drain for", v.field("for"))
	if err != nil {
		return err
	}
	m, err := v.changeMachine("drain", proto.DrainRequest{Actor: v.Actor, ForSeconds: seconds})
	if err != nil {
		return err
	}
	until := "it is resumed"
	if !m.ResumesAt.IsZero() {
		until = v.stamp(m.ResumesAt)
	}
	return v.doneWithMachine(&m, "Draining. Its runs go on, and it starts no others until "+until+".")
}

func (v *pageRequest) resumeMachine() error {
	m, err := v.changeMachine("resume", v.asActor())
	if err != nil {
		return err
	}
	return v.doneWithMachine(&m, "It is no longer draining.")
}

// settableTags leaves out those that every machine has by itself.
func settableTags(tags proto.Tags) proto.Tags {
	settable := maps.Clone(tags)
	maps.DeleteFunc(settable, func(key, value string) bool { return proto.Tags{key: value}.Validate("") != nil })
	return settable
}

func parseTags(typed string) (proto.Tags, error) {
	isSeparator := func(r rune) bool { return r == ',' || unicode.IsSpace(r) }
	return proto.ParseTags("tags", strings.FieldsFunc(typed, isSeparator))
}

// tagMachine sends only how the form differs from what it was showing, so that it undoes nobody's other change.
func (v *pageRequest) tagMachine() error {
	typed, err := parseTags(v.field("tags"))
	shown, badShown := parseTags(v.field("shown"))
	if err = cmp.Or(err, badShown); err != nil {
		return err
	}
	request := proto.TagRequest{Actor: v.Actor, Set: maps.Clone(typed)}
	for key, value := range shown {
		if kept, isKept := typed[key]; !isKept {
			request.Remove = append(request.Remove, key)
		} else if kept == value {
			delete(request.Set, key)
		}
	}
	if len(request.Set)+len(request.Remove) == 0 {
		return v.done(machineLink(v.r.PostFormValue("name")), "No tag was changed.", nil)
	}
	m, err := v.changeMachine("tags", request)
	if err != nil {
		return err
	}
	text := "The tags are saved."
	for _, key := range request.Remove {
		if own := m.Tags[key]; own != "" {
			text += " The machine's own " + key + "=" + own + " counts again; remove that too to hide it."
		}
	}
	return v.doneWithMachine(&m, text)
}

func (v *pageRequest) removeMachine() error {
	const consequence = "No job is aimed at it any more, and the locks of its runs are freed. " +
		"If it joined with a code, it loses its access and needs a code to come back."
	if err := v.confirm("Remove "+v.field("name")+"?", consequence, "Remove"); err != nil {
		return err
	}
	m, err := v.changeMachine("remove", v.asActor())
	if err != nil {
		return err
	}
	project := v.Project.UID
	return v.done("machines", m.Name+" was removed.", func(view *fold.View) bool {
		_, err := dispatch.FindMachine(view, project, m.Name)
		return err != nil
	})
}

// invite answers with the code itself and keeps none, since it is a secret.
func (v *pageRequest) invite() error {
	tags, badTags := parseTags(v.field("tags"))
	expires, badExpiry := secondsIn("expires after", v.field("expires"))
	if err := cmp.Or(badTags, badExpiry); err != nil {
		return err
	}
	request := proto.MachineInviteRequest{Actor: v.Actor, Tags: tags, ExpiresInSeconds: expires}
	if typed := v.field("uses"); typed != "" {
		if request.Uses, _ = strconv.ParseInt(typed, 10, 64); request.Uses < 1 {
			return invalid("machines: %.40q must be a whole number from 1, or nothing for any number", typed)
		}
	}
	var invite proto.MachineInvite
	if err := v.post("/machine-codes", request, &invite); err != nil {
		return err
	}
	return &answer{
		Title:   "Run this on each machine",
		Text:    "The machines join at " + invite.Address + ". The code is a secret, and is shown only now.",
		Hint:    sentence(invite.Warning),
		Command: "kata up --join " + invite.Code,
	}
}

func (v *pageRequest) revokeInvite() error {
	uid, err := v.uid()
	if err != nil {
		return err
	}
	const consequence = "No more machines can join with it. Those that have joined stay."
	if err := v.confirm("Revoke this code?", consequence, "Revoke"); err != nil {
		return err
	}
	if err := v.post("/machine-codes/"+uid.String()+"/revoke", v.asActor(), nil); err != nil {
		return err
	}
	return v.done("machines", "The code is revoked.", nil)
}
