// Package idlemem hands memory that an idle process is not using back to the kernel.
//
// Most machines of a fleet are idle nearly all the time. Their start, and each burst of work, leave behind garbage
// and pages of the binary, which would count as the process's memory until the machine ran short of it.
package idlemem
