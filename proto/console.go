package proto

import "time"

// ConsoleLink signs one browser in to the web console, once, with the rights of the token that asked for it.
type ConsoleLink struct {
	// Path follows the daemon's origin. The Go client joins the two in URL.
	Path      string    `json:"path"`
	URL       string    `json:"url,omitzero"`
	ExpiresAt time.Time `json:"expires_at"`
}
