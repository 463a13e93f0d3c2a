package api

func (s *server) machineCodeRoutes() {}
