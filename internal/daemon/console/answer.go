package console

import (
	"cmp"
	"maps"
	"net/http"
	"net/url"

	"github.com/katacron/katacron/proto"
)

// answer is what a form gets if it does not lead to another page: a refusal, a question, or something to copy. The
// page's script shows it in a dialog, so the form keeps what was typed. A handler can return one as its error.
type answer struct {
	Title, Text, Hint string
	IsRefusal         bool
	Changes           []change
	// Command is a line for the reader to copy.
	Command string
	// Each choice sends the form again, with one more field.
	Choices []choice

	// Action and Fields are those of the form.
	Action string
	Fields url.Values
	status int
}

type choice struct {
	Label, Name, Value string
	IsDangerous        bool
}

func (a *answer) Error() string { return a.Text }

func refusalOf(e *proto.Error) *answer {
	return &answer{Title: "That did not work", Text: sentence(e.Message), Hint: sentence(e.Hint), IsRefusal: true}
}

func (v *pageRequest) ask(a *answer) {
	a.Action, a.Fields = v.Path, maps.Clone(v.r.PostForm)
	for _, c := range a.Choices {
		a.Fields.Del(c.Name)
	}
	v.render(v.w, cmp.Or(a.status, http.StatusOK), "answer", a)
}

// confirm returns a question, until the form comes back with its answer.
func (v *pageRequest) confirm(title, text, button string) error {
	if v.field("confirmed") != "" {
		return nil
	}
	yes := choice{Label: button, Name: "confirmed", Value: "yes", IsDangerous: true}
	return &answer{Title: title, Text: text, Choices: []choice{yes}}
}
