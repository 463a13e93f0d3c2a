package channel

import "strings"

// maxTeamsBytes is below the 28 KB of a message, because Teams counts what it adds around the card too.
const maxTeamsBytes = 26_000

func teamsPost(m *Message) (post, error) {
	return jsonPost(teamsMessage(wordingOf(m).fit(func(w wording) bool {
		body, err := encodeJSON(teamsMessage(w))
		// The message travels as UTF-8 and is kept as UTF-16, so it must fit in both.
		return err == nil && max(len(body), 2*utf16Units(string(body))) <= maxTeamsBytes
	})))
}

func teamsMessage(w wording) object {
	body := []object{teamsLine(w.emoji+" "+w.headline(), "Default", object{"weight": "Bolder", "color": w.teamsColor})}
	// Not every client breaks a line inside a text run, so each line is a block.
	for line := range strings.SplitSeq(joinLines(w.detail, w.facts), "\n") {
		if strings.TrimSpace(line) != "" {
			body = append(body, teamsLine(line, "None", object{}))
		}
	}
	if w.command != "" {
		body = append(body, teamsLine(w.command, "Default", object{"fontType": "Monospace"}))
	}
	card := object{"type": "AdaptiveCard", "version": "1.2", "msteams": object{"width": "Full"}, "body": body}
	return object{
		"type":        "message",
		"attachments": []object{{"contentType": "application/vnd.microsoft.card.adaptive", "content": card}},
	}
}

// teamsDateBreaker breaks the only markup that a text run has.
var teamsDateBreaker = strings.NewReplacer(
	"{{DATE(", "{"+zeroWidthSpace+"{DATE(", "{{TIME(", "{"+zeroWidthSpace+"{TIME(")

// teamsLine uses a TextRun, since a TextBlock would be read as Markdown.
func teamsLine(text, spacing string, style object) object {
	style["type"], style["text"] = "TextRun", teamsDateBreaker.Replace(text)
	return object{"type": "RichTextBlock", "spacing": spacing, "inlines": []object{style}}
}
