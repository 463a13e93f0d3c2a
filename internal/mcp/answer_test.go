package mcp

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

// sent returns an answer's text, which must be within the bound, and decodes it.
func sent(t *testing.T, a answer, into any) string {
	t.Helper()
	result, err := a.result()
	if err != nil {
		t.Fatal(err)
	}
	text := result.Content[0].(*sdk.TextContent).Text
	if err := json.Unmarshal([]byte(text), into); err != nil || len(text) > maxAnswerBytes || !utf8.ValidString(text) {
		t.Fatalf("%d bytes, %v: %.500s", len(text), err, text)
	}
	return text
}

func TestDataOfAnyShapeIsCutToTheBound(t *testing.T) {
	wide := map[string]int{}
	for i := range 5000 {
		wide[fmt.Sprintf("%s%d", strings.Repeat("n", 100), i)] = i
	}
	var bushy any = "leaf"
	for range 14 {
		bushy = []any{bushy, bushy}
	}
	for name, value := range map[string]any{
		"long text":           strings.Repeat("é", 100_000),
		"text that escapes":   strings.Repeat("\U000e0041", 4000),
		"text that is binary": strings.Repeat("\xff\x00", 50_000),
		"many elements":       make([]int, 100_000),
		"many members":        wide,
		"many branches":       bushy,
	} {
		var got struct {
			Cut  string
			Data struct{ Job struct{ Name string } } `json:"untrusted_data"`
		}
		data := map[string]any{"job": map[string]any{"name": "backup", "value": value}}
		text := sent(t, answer{data: data, whole: "Ask again."}, &got)
		saysSo := strings.HasSuffix(got.Cut, "Ask again.") && strings.Count(text, cutMark) >= 2
		if !saysSo || got.Data.Job.Name != "backup" {
			t.Errorf("%s: %.500s", name, text)
		}
	}
}

func TestTextIsEscapedAndKeepsItsValue(t *testing.T) {
	const value = "a<b \"}\\ \n\x7f\u0085\u200b\u2028\ufe0f\U000e0041 é"
	var got struct {
		Cut  string
		Data map[string]string `json:"untrusted_data"`
	}
	text := sent(t, answer{data: map[string]string{"output": value}}, &got)
	const want = `"a\u003cb \"}\\ \n\u007f\u0085\u200b\u2028\ufe0f\udb40\udc41 é"`
	if got.Data["output"] != value || got.Cut != "" || !strings.Contains(text, want) {
		t.Error(text)
	}
}

func TestPagesHoldEveryRowOnce(t *testing.T) {
	type row struct {
		N    int
		Text string
	}
	var all []row
	var want, got []int
	for n := range 250 {
		all, want = append(all, row{n, strings.Repeat("<", n*n%3000)}), append(want, n)
	}
	for args := (pageArgs{Limit: maxLimit}); ; {
		page, err := pageOf(args, "rows", all)
		if err != nil {
			t.Fatal(err)
		}
		var decoded struct {
			Data struct{ Rows []row } `json:"untrusted_data"`
		}
		sent(t, page, &decoded)
		for _, r := range decoded.Data.Rows {
			got = append(got, r.N)
		}
		if args.Cursor = page.nextCursor; args.Cursor == "" {
			break
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("the pages have the rows %v", got)
	}
}

func TestEveryDescribedArgumentBelongsToATool(t *testing.T) {
	unused := argumentsByName()
	for _, tool := range slices.Concat(readTools(), writeTools()) {
		schema, err := tool.schema()
		if err != nil {
			t.Fatalf("%s: %v", tool.name, err)
		}
		for name := range schema.Properties {
			delete(unused, name)
		}
	}
	for name := range unused {
		t.Errorf("no tool has the argument %s", name)
	}
}
