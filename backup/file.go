package backup

import (
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/katacron/katacron/internal/durable"
	"github.com/katacron/katacron/proto"
)

// maxWindow is the largest that the zstd command reads without being told to.
const maxWindow = 128 << 20

func extension(path string) string { return strings.ToLower(filepath.Ext(path)) }

// WriteFile puts what fill writes at path, whole or not at all, in a file that only its owner can read.
// A name that ends in .gz or .zst has it compressed.
func WriteFile(path string, fill func(io.Writer) error) error {
	return durable.Write(path, func(file io.Writer) (err error) {
		var w io.WriteCloser
		switch extension(path) {
		case ".gz":
			w = gzip.NewWriter(file)
		case ".zst":
			if w, err = zstd.NewWriter(file); err != nil {
				return err
			}
		default:
			return fill(file)
		}
		err = fill(w)
		if closeErr := w.Close(); err == nil {
			return closeErr
		}
		return err
	})
}

// ReadFile gives use the text of the file called name, whose bytes come from file.
func ReadFile(name string, file io.Reader, use func(io.Reader) error) error {
	switch extension(name) {
	case ".gz":
		r, err := gzip.NewReader(file)
		if err != nil {
			return proto.Errorf(proto.CodeValidation, "line 1: %v", errBroken(err))
		}
		return use(decompressedReader{r})
	case ".zst":
		r, err := zstd.NewReader(file, zstd.WithDecoderMaxWindow(maxWindow))
		if err != nil {
			return err
		}
		defer r.Close()
		return use(decompressedReader{r})
	default:
		return use(file)
	}
}

// decompressedReader tells a fault in the compressed data from a failure to read it.
type decompressedReader struct{ io.Reader }

func (e decompressedReader) Read(p []byte) (int, error) {
	n, err := e.Reader.Read(p)
	if _, ofDisk := errors.AsType[*fs.PathError](err); err != nil && !ofDisk && !errors.Is(err, io.EOF) {
		err = errBroken(err)
	}
	return n, err
}

func errBroken(cause error) *proto.Error {
	return proto.Errorf(proto.CodeValidation,
		"the file is cut short, damaged, or not compressed as its name says: %v", cause)
}
