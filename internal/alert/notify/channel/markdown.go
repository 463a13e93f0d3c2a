package channel

import (
	"net/url"
	"regexp"
	"strings"
)

// Discord, Mattermost and Google Chat parse all text as a dialect of Markdown, and do not agree on
// escapes. All three show code as it is, so users' text goes only into code.

const (
	maxDiscordContent = 2000
	// Google Chat documents 32,000 bytes for a message, but has been seen to refuse a longer text than this.
	maxGoogleChatText = 4096
	// Mattermost splits a longer post, which would open its code blocks. This is the limit of a server
	// with an old database, and others allow 16,383.
	maxMattermostText = 4000

	discordSuppressEmbeds = 1 << 2
)

func discordPost(m *Message) (post, error) {
	layout := func(w wording) string { return markdown(w, "**", breakFences) }
	p, err := jsonPost(object{
		"content":          wordingOf(m).render(layout, maxDiscordContent, utf16Units),
		"allowed_mentions": object{"parse": []string{}},
		"flags":            discordSuppressEmbeds,
	})
	// Unless it is asked to wait, Discord answers with success even if it then fails to save the message.
	p.query = url.Values{"wait": {"true"}}
	return p, err
}

func mattermostPost(m *Message) (post, error) {
	layout := func(w wording) string { return markdown(w, "**", breakFencesAndTags) }
	return jsonPost(object{"text": wordingOf(m).render(layout, maxMattermostText, characters)})
}

func googleChatPost(m *Message) (post, error) {
	layout := func(w wording) string { return markdown(w, "*", breakFencesAndTags) }
	return jsonPost(object{"text": wordingOf(m).render(layout, maxGoogleChatText, utf16Units)})
}

func markdown(w wording, bold string, escape func(string) string) string {
	block := func(text string) string {
		if text == "" {
			return ""
		}
		return "```\n" + escape(text) + "\n```"
	}
	headline := w.emoji + " " + bold + w.label + bold + " `" + escape(strings.ReplaceAll(w.subject, "`", "'")) + "`"
	return joinLines(headline, block(joinLines(w.detail, w.facts)), block(w.command))
}

var (
	backtickRun = regexp.MustCompile("`{3,}")
	// angleTag matches the start of a mention or link such as <!here>, <users/all> or <https://a|b>.
	angleTag = regexp.MustCompile(`<(?:[!@#]|[a-zA-Z]+[:/]|.*\|.*>)`)
)

// breakFences keeps a text from ending the code block that it is in.
func breakFences(text string) string {
	return backtickRun.ReplaceAllStringFunc(text, func(run string) string {
		return strings.Repeat("`"+zeroWidthSpace, len(run))
	})
}

// breakFencesAndTags is for a service that replaces tags before it looks for code. A text with a tag loses
// every "<", because taking out only one can leave the one before it to open a tag.
func breakFencesAndTags(text string) string {
	if angleTag.MatchString(text) {
		text = strings.ReplaceAll(text, "<", "‹")
	}
	return breakFences(text)
}
