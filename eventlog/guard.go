package eventlog

import (
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/hashicorp/go-hclog"
	bolt "go.etcd.io/bbolt"
)

// failure is the panic with which Tx.Fail unwinds to guard.
type failure struct{ err error }

// guard turns a panic into an error. bbolt panics on a page that makes no sense, and a file that
// was cut short faults in its memory map: those are ErrDamaged. Any other panic is a bug. Its
// value may hold users' data, so that goes to the logger with the stack, and never into the error.
func guard(logger hclog.Logger, fn func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		cause := recover()
		failed, isFailure := cause.(failure)
		switch {
		case cause == nil:
		case isFailure:
			err = failed.err
		case isMemoryFault(cause) || panicAroseInBolt():
			err = fmt.Errorf("%w: %v", ErrDamaged, cause)
		default:
			logger.Error("a panic was caught; this is a bug in kata",
				"panic", fmt.Sprint(cause), "stack", string(debug.Stack()))
			err = bug{}
		}
	}()
	return fn()
}

// isMemoryFault reports whether a panic came of touching memory that cannot be read, which in this
// program can only be the file's map. The panic for a nil pointer carries no address.
func isMemoryFault(cause any) bool {
	err, _ := cause.(error)
	_, hasAddress := errors.AsType[interface {
		runtime.Error
		Addr() uintptr
	}](err)
	return hasAddress
}

var (
	boltPackage = reflect.TypeFor[bolt.DB]().PkgPath()
	thisPackage = reflect.TypeFor[failure]().PkgPath()
)

// panicAroseInBolt must be called from a deferred function, while the stack still holds the panic.
//
// bbolt is on the stack of every View, so it is not enough to find it there. But only this package
// calls bbolt, and bbolt calls back only this package. So the panic arose in bbolt, or in a library
// that bbolt called, exactly when a frame of bbolt is nearer to it than any frame of this package.
func panicAroseInBolt() bool {
	var callers [64]uintptr
	frames := runtime.CallersFrames(callers[:runtime.Callers(0, callers[:])])
	belowPanic := false
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		switch {
		case !belowPanic:
			belowPanic = frame.Function == "runtime.gopanic"
		case strings.HasPrefix(frame.Function, boltPackage):
			return true
		case strings.HasPrefix(frame.Function, thisPackage):
			return false
		}
	}
	return false
}
