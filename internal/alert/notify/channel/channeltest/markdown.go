package channeltest

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
)

var (
	markdownCode   = regexp.MustCompile("(?s:```.*?```)|`[^`\n]+`")
	discordMention = regexp.MustCompile(`@everyone|@here|<@[!&]?\d+>`)
	// These tags are taken to work inside code too, as Mattermost's do.
	mattermostTag = regexp.MustCompile(`<!(?:channel|here|all)>|<@\w+>|<[^\n<|>]+\|[^|\n>]+>`)
	googleChatTag = regexp.MustCompile(`<(?:users/|https?:)[^>]*>`)
)

func (p *Post) showMarkdown(text string, tags *regexp.Regexp) {
	p.Text, p.Markup = text, markdownCode.ReplaceAllString(text, "")
	if tags != nil {
		p.Markup += strings.Join(tags.FindAllString(text, -1), "")
	}
}

// checkDiscord follows the reference for Execute Webhook.
func checkDiscord(p *Post) error {
	var body struct {
		Content         string `json:"content"`
		Flags           int    `json:"flags"`
		AllowedMentions *struct {
			Parse []string `json:"parse"`
		} `json:"allowed_mentions"`
	}
	const suppressEmbeds, suppressNotifications = 1 << 2, 1 << 12
	switch err := p.decode(&body); {
	case err != nil:
		return err
	case strings.TrimSpace(body.Content) == "":
		return errors.New("the message has no content")
	case body.Flags&^(suppressEmbeds|suppressNotifications) != 0:
		return errors.New("a webhook cannot set these flags")
	case body.AllowedMentions == nil || len(body.AllowedMentions.Parse) > 0:
		p.showMarkdown(body.Content, discordMention)
	default:
		p.showMarkdown(body.Content, nil)
	}
	return checkLength("content", body.Content, 1, 2000)
}

// checkMattermost follows the server's source. The server would split a long text over several posts,
// which breaks its formatting, so the stand-in refuses one.
func checkMattermost(p *Post) error {
	var body struct {
		Text string `json:"text"`
		Type string `json:"type"`
	}
	switch err := p.decode(&body); {
	case err != nil:
		return err
	case body.Text == "":
		return errors.New("the post has no text")
	case body.Type != "" && !strings.HasPrefix(body.Type, "custom_"):
		return errors.New("a post's type must begin with custom_")
	case utf8.RuneCountInString(body.Text) > 4000:
		return errors.New("the text has more characters than every server keeps in one post")
	}
	p.showMarkdown(body.Text, mattermostTag)
	return nil
}

// checkGoogleChat follows the reference for spaces.messages.create, which refuses a field that it does not know.
func checkGoogleChat(p *Post) error {
	var body struct {
		Text string `json:"text"`
	}
	if len(p.Body) > 32_000 {
		return fmt.Errorf("the message has %d bytes, and may have 32,000", len(p.Body))
	}
	err := p.decode(&body, json.RejectUnknownMembers(true))
	p.showMarkdown(body.Text, googleChatTag)
	return cmp.Or(err, checkLength("text", body.Text, 1, 4096))
}
