//go:build profile

package main

import (
	"bytes"
	"errors"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"runtime/pprof"
	"syscall"
)

// In a build for the benchmarks, SIGUSR1 starts a CPU profile, and the next writes it to cpu.pprof in KATA_HOME.
func init() {
	toggle := make(chan os.Signal, 1)
	signal.Notify(toggle, syscall.SIGUSR1)
	go func() {
		for range toggle {
			var profile bytes.Buffer
			err := pprof.StartCPUProfile(&profile)
			<-toggle
			pprof.StopCPUProfile()
			path := filepath.Join(os.Getenv("KATA_HOME"), "cpu.pprof")
			err = errors.Join(err, os.WriteFile(path+".new", profile.Bytes(), 0o600), os.Rename(path+".new", path))
			if err != nil {
				log.Print(err)
			}
		}
	}()
}
