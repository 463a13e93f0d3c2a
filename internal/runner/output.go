package runner

import "context"

// serveOutput answers the daemon's requests for the output of the project's runs, until ctx ends.
func (p *project) serveOutput(context.Context) {}
