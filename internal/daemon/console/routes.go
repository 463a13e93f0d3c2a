package console

import (
	"net/http"
	"strings"
)

// A handler answers one request of a session.
type handler func(*pageRequest) error

// sessionRoutes are below a session's path.
var sessionRoutes = map[string]handler{
	"GET {$}":            (*pageRequest).home,
	"GET live":           (*pageRequest).live,
	"GET daemon":         (*pageRequest).daemon,
	"POST channels/test": (*pageRequest).testChannel,
	"GET ":               (*pageRequest).notFound,
}

// projectRoutes are below a project's path in a session.
var projectRoutes = map[string]handler{
	"GET {$}":      (*pageRequest).attention,
	"GET timeline": (*pageRequest).timeline,
	"GET events":   (*pageRequest).events,
	"GET daemon":   (*pageRequest).daemon,

	"GET jobs":                         (*pageRequest).jobs,
	"GET jobs/{uid}":                   (*pageRequest).job,
	"GET jobs/{uid}/versions/{event}":  (*pageRequest).jobVersion,
	"POST jobs/{uid}/trigger":          (*pageRequest).trigger,
	"POST jobs/{uid}/pause":            (*pageRequest).pause,
	"POST jobs/{uid}/resume":           (*pageRequest).resume,
	"POST jobs/{uid}/delete":           (*pageRequest).deleteJob,
	"POST jobs/{uid}/restore":          (*pageRequest).restoreJob,
	"GET jobs/{uid}/backfills":         (*pageRequest).backfills,
	"POST jobs/{uid}/backfills":        (*pageRequest).startBackfill,
	"POST jobs/{uid}/backfills/cancel": (*pageRequest).cancelBackfills,
	"GET edit":                         (*pageRequest).editor,
	"POST edit":                        (*pageRequest).save,
	"POST preview":                     (*pageRequest).preview,

	"GET workflows/{uid}":                  (*pageRequest).workflow,
	"GET workflows/{uid}/versions/{event}": (*pageRequest).workflowVersion,

	"GET runs/{uid}":            (*pageRequest).run,
	"GET runs/{uid}/output":     (*pageRequest).outputPiece,
	"GET runs/{uid}/output.txt": (*pageRequest).wholeOutput,
	"POST runs/{uid}/cancel":    (*pageRequest).cancelRun,
	"POST runs/{uid}/release":   (*pageRequest).releaseRun,
	"POST runs/{uid}/again":     (*pageRequest).runAgain,

	"GET inbox":                 (*pageRequest).inbox,
	"GET issues/{ref}":          (*pageRequest).issue,
	"POST issues/{uid}/comment": (*pageRequest).comment,
	"POST issues/{uid}/close":   (*pageRequest).closeIssue,
	"POST issues/{uid}/reopen":  (*pageRequest).reopenIssue,
	"POST issues/{uid}/clear":   (*pageRequest).clear,
	"POST issues/{uid}/silence": (*pageRequest).silence,

	"GET machines":              (*pageRequest).machines,
	"GET machine":               (*pageRequest).machine,
	"POST machine/drain":        (*pageRequest).drainMachine,
	"POST machine/resume":       (*pageRequest).resumeMachine,
	"POST machine/tags":         (*pageRequest).tagMachine,
	"POST machine/remove":       (*pageRequest).removeMachine,
	"POST invites":              (*pageRequest).invite,
	"POST invites/{uid}/revoke": (*pageRequest).revokeInvite,

	"GET fleet":                     (*pageRequest).fleet,
	"GET quarantine/{uid}":          (*pageRequest).quarantined,
	"POST quarantine/{uid}/retry":   (*pageRequest).retryQuarantined,
	"POST quarantine/{uid}/discard": (*pageRequest).discardQuarantined,

	"GET ": (*pageRequest).notFound,
}

func (c *Console) routes() *http.ServeMux {
	const sessionPattern = root + "s/{key}/"
	mux := http.NewServeMux()
	mux.Handle("GET /ui/assets/{name}", http.StripPrefix(root, http.FileServerFS(files)))
	mux.HandleFunc("GET /ui/{$}", c.signInPage)
	mux.HandleFunc("GET /ui/p/", c.signInPage) // an address without a session, which the page's script completes
	mux.HandleFunc("POST /ui/{$}", c.signIn)
	mux.HandleFunc("POST "+sessionPattern+"signout", c.signOut)
	add := func(prefix string, routes map[string]handler) {
		for route, handle := range routes {
			method, path, _ := strings.Cut(route, " ")
			mux.Handle(method+" "+prefix+path, c.signedIn(handle))
		}
	}
	add(sessionPattern, sessionRoutes)
	add(sessionPattern+"p/{project}/", projectRoutes)
	return mux
}
