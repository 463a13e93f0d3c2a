package console

import (
	"html/template"
	"net/http"
	"strings"

	"github.com/katacron/katacron/proto"
)

// The page loads nothing, since the console's files come from the leader too.
var unavailablePage = template.Must(template.New("").Parse(`<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>The hub does not answer · katacron</title>
<body style="font: 16px/1.5 system-ui, sans-serif; max-width: 36em; margin: 15vh auto; padding: 0 16px">
<h1>The hub does not answer</h1>
<p id="why" role="alert">{{.Why}}</p>
{{with .Hint}}<p>{{.}}</p>{{end}}
<p>This page tries again every few seconds.</p>
</body>
</html>`))

func asksForPage(r *http.Request) bool {
	return r.Method == http.MethodGet && strings.Contains(r.Header.Get("Accept"), "text/html")
}

func isConsolePath(path string) bool { return strings.HasPrefix(path+"/", root) }

// TryShowUnavailable answers a browser that asks for one of the console's pages, when no console can be reached.
// It reports false for any other request.
func TryShowUnavailable(w http.ResponseWriter, r *http.Request, why error) bool {
	if !asksForPage(r) || !isConsolePath(r.URL.Path) && r.URL.Path != "/" {
		return false
	}
	e := proto.AsError(why)
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'")
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("Refresh", "3")
	w.WriteHeader(e.Code.Status())
	text := struct{ Why, Hint template.HTML }{withCode(sentence(e.Message)), withCode(sentence(e.Hint))}
	_ = unavailablePage.Execute(w, text) // a browser that has gone needs no answer
	return true
}
