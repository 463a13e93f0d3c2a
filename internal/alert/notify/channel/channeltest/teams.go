package channeltest

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

var teamsDateFunction = regexp.MustCompile(`\{\{(?:DATE|TIME)\(`)

type teamsElement struct {
	Type    string         `json:"type"`
	Text    string         `json:"text"`
	Inlines []teamsElement `json:"inlines"`
}

// checkTeams follows the schemas of the Workflows trigger and of Adaptive Cards. The real trigger answers
// 202 before its flow runs, so the stand-in also refuses what would only fail in the flow.
func checkTeams(p *Post) error {
	var body struct {
		Type        string `json:"type"`
		Attachments []struct {
			ContentType string `json:"contentType"`
			Content     struct {
				Type    string         `json:"type"`
				Version string         `json:"version"`
				Body    []teamsElement `json:"body"`
			} `json:"content"`
		} `json:"attachments"`
	}
	switch err := p.decode(&body); {
	case err != nil:
		return err
	case max(len(p.Body), 2*utf16Length(string(p.Body))) > 28_000:
		return errors.New("the message is larger than 28 KB")
	case body.Type != "message" || len(body.Attachments) == 0:
		return errors.New("the body must be a message with attachments")
	}
	for _, attachment := range body.Attachments {
		card := attachment.Content
		if attachment.ContentType != "application/vnd.microsoft.card.adaptive" || card.Type != "AdaptiveCard" {
			return errors.New("an attachment must be an Adaptive Card")
		}
		if !slices.Contains([]string{"1.2", "1.3", "1.4", "1.5"}, card.Version) {
			return fmt.Errorf("version %q lacks rich text, or is too new", card.Version)
		}
		for _, element := range card.Body {
			if err := element.show(p); err != nil {
				return err
			}
		}
	}
	return nil
}

func (e *teamsElement) show(p *Post) error {
	switch {
	case e.Type == "TextBlock":
		p.Text += e.Text
		p.Markup += e.Text
	case e.Type == "RichTextBlock" && len(e.Inlines) > 0:
		for _, run := range e.Inlines {
			if run.Type != "TextRun" || run.Text == "" {
				return errors.New("an inline must be a TextRun with text")
			}
			p.Text += run.Text
			p.Markup += strings.Join(teamsDateFunction.FindAllString(run.Text, -1), "")
		}
	default:
		return fmt.Errorf("the stand-in does not know this %q element", e.Type)
	}
	p.Text += "\n"
	return nil
}
