package api

// OutputOptions is what the routes for the output of runs need.
type OutputOptions struct{}

func (s *server) outputRoutes() {}
