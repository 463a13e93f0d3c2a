//go:build !race

// The race detector takes more address space than the limit allows.

package main

import (
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

func TestUnderAnAddressLimit(t *testing.T) {
	t.Parallel()
	testscript.Run(t, scriptParams("testdata/address_limit"))
}
