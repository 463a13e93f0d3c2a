package channel

import "strings"

// maxSlackText is the limit of a section's text.
const maxSlackText = 3000

var slackEscaper = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")

func slackPost(m *Message) (post, error) {
	w := wordingOf(m)
	command := cut(w.command, maxSlackText, utf16Units)
	w.command = ""
	headline := slackEscaper.Replace(w.emoji + " " + w.headline())
	blocks := []object{slackSection(headline)}
	layout := func(w wording) string { return slackEscaper.Replace(w.body()) }
	if body := w.render(layout, maxSlackText, utf16Units); body != "" {
		blocks = append(blocks, slackSection(body))
	}
	if command != "" {
		// Rich text is never parsed, so the command needs no escapes.
		code := object{"type": "rich_text_preformatted", "elements": []object{{"type": "text", "text": command}}}
		blocks = append(blocks, object{"type": "rich_text", "elements": []object{code}})
	}
	// Beside blocks, the text is only what a notification shows.
	return jsonPost(object{
		"text": headline, "blocks": blocks, "mrkdwn": false, "unfurl_links": false, "unfurl_media": false,
	})
}

func slackSection(escaped string) object {
	return object{"type": "section", "text": object{"type": "plain_text", "text": escaped, "emoji": false}}
}
