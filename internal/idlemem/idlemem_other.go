//go:build !linux

package idlemem

// Watch returns at once, since only Linux says which pages of the binary can be dropped.
func Watch() {}
