package channeltest

import (
	"errors"
	"fmt"
	"strings"
)

var slackUnescaper = strings.NewReplacer("&amp;", "&", "&lt;", "<", "&gt;", ">")

type slackText struct {
	Type string `json:"type"`
	Text string `json:"text"`
}

type slackBlock struct {
	Type     string    `json:"type"`
	Text     slackText `json:"text"`
	Elements []struct {
		Type     string      `json:"type"`
		Elements []slackText `json:"elements"`
	} `json:"elements"`
}

// checkSlack follows the reference for incoming webhooks and Block Kit.
func checkSlack(p *Post) error {
	var body struct {
		Text   string       `json:"text"`
		Mrkdwn *bool        `json:"mrkdwn"`
		Blocks []slackBlock `json:"blocks"`
	}
	switch err := p.decode(&body); {
	case err != nil:
		return fmt.Errorf("invalid_payload: %w", err)
	case body.Text == "" && len(body.Blocks) == 0:
		return errors.New("no_text")
	case len(body.Blocks) > 50:
		return errors.New("invalid_blocks: more than 50")
	case len(body.Blocks) == 0:
		p.Text = slackUnescaper.Replace(body.Text)
	}
	// A tag such as <!here> works even with formatting switched off.
	if body.Mrkdwn == nil || *body.Mrkdwn || strings.Contains(body.Text, "<") {
		p.Markup = body.Text
	}
	for _, block := range body.Blocks {
		if err := block.show(p); err != nil {
			return fmt.Errorf("invalid_blocks: %w", err)
		}
	}
	return nil
}

func (b *slackBlock) show(p *Post) error {
	switch {
	case b.Type == "section" && (b.Text.Type == "plain_text" || b.Text.Type == "mrkdwn"):
		p.Text += slackUnescaper.Replace(b.Text.Text) + "\n"
		if b.Text.Type == "mrkdwn" {
			p.Markup += b.Text.Text
		}
		return checkLength("a section's text", b.Text.Text, 1, 3000)
	case b.Type == "rich_text" && len(b.Elements) > 0:
		for _, part := range b.Elements {
			for _, run := range part.Elements {
				if !strings.HasPrefix(part.Type, "rich_text_") || run.Type != "text" || run.Text == "" {
					return errors.New("rich text is malformed or empty")
				}
				p.Text += run.Text + "\n"
			}
		}
		return nil
	default:
		return fmt.Errorf("the stand-in does not know this %q block", b.Type)
	}
}
