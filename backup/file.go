package backup

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"io"
	"path/filepath"
	"strings"

	"filippo.io/age"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/katacron/katacron/internal/durable"
	"github.com/katacron/katacron/proto"
)

// maxWindow is the largest that the zstd command reads without being told to.
const maxWindow = 128 << 20

const (
	extensionGzip = ".gz"
	extensionZstd = ".zst"
	extensionAge  = ".age"
)

func extension(path string) string { return strings.ToLower(filepath.Ext(path)) }

// innerExtension is the extension that is left once a file is decrypted.
func innerExtension(name string) string {
	return extension(strings.TrimSuffix(strings.ToLower(name), extensionAge))
}

// CheckName refuses a name that would mislead about whether its file is encrypted.
func CheckName(name string, encrypted bool) error {
	last, beforeLast := extension(name), extension(strings.TrimSuffix(name, filepath.Ext(name)))
	switch {
	case encrypted && last != extensionAge:
		return proto.Errorf(proto.CodeValidation, "the name of an encrypted backup must end in .age").
			WithHint("name it like backup.jsonl.zst.age")
	case !encrypted && (last == extensionAge || beforeLast == extensionAge):
		return proto.Errorf(proto.CodeValidation, "the name has .age, and there is nobody to encrypt the backup to").
			WithHint("give an age public key in --recipient")
	default:
		return nil
	}
}

// WriteFile puts what Encode writes at path, whole or not at all, in a file that only its owner can read.
func WriteFile(path string, fill func(io.Writer) error, recipients ...age.Recipient) error {
	return durable.Write(path, func(file io.Writer) error { return Encode(file, path, fill, recipients...) })
}

// Encode writes the bytes of the file called name, whose text fill writes. A name that ends in .gz or .zst,
// apart from any .age, has the text compressed. It is then encrypted, if there are recipients.
func Encode(file io.Writer, name string, fill func(io.Writer) error, recipients ...age.Recipient) error {
	if len(recipients) == 0 {
		return compress(file, innerExtension(name), fill)
	}
	encrypted, err := age.Encrypt(file, recipients...)
	if err != nil {
		return err
	}
	// After a failure the last chunk is not written, so that age itself tells that the file is cut short.
	if err := compress(encrypted, innerExtension(name), fill); err != nil {
		return err
	}
	return encrypted.Close()
}

func compress(file io.Writer, compression string, fill func(io.Writer) error) (err error) {
	var w io.WriteCloser
	switch compression {
	case extensionGzip:
		w = gzip.NewWriter(file)
	case extensionZstd:
		if w, err = zstd.NewWriter(file); err != nil {
			return err
		}
	default:
		return fill(file)
	}
	return cmp.Or(fill(w), w.Close())
}

// ReadFile gives use the text of the file called name, whose bytes come from file. An encrypted file needs
// one of the identities. If file cannot be read, that is the error, and not what use makes of the missing rest.
func ReadFile(name string, file io.Reader, use func(io.Reader) error, identities ...Identity) error {
	source := &watchedReader{Reader: file}
	err := decode(name, bufio.NewReader(source), use, identities)
	if err != nil && source.failure != nil {
		return source.failure
	}
	return err
}

func decode(name string, file *bufio.Reader, use func(io.Reader) error, identities []Identity) error {
	if !isEncrypted(file) {
		if extension(name) == extensionAge {
			return refuseLine(1, "the file is cut short, damaged, or not encrypted as its name says")
		}
		return decompress(file, extension(name), use)
	}
	decrypted, err := decrypt(file, identities)
	if err != nil {
		return err
	}
	// The age program gives a file any name, and standard input has none, so here the first bytes decide.
	content := bufio.NewReader(decodingReader{decrypted, errNotDecrypted})
	switch {
	case startsWith(content, "\x1f\x8b"):
		return decompress(content, extensionGzip, use)
	case startsWith(content, "\x28\xb5\x2f\xfd"):
		return decompress(content, extensionZstd, use)
	default:
		return use(content)
	}
}

func startsWith(r *bufio.Reader, magic string) bool {
	start, _ := r.Peek(len(magic)) // the next read meets the error again
	return bytes.Equal(start, []byte(magic))
}

func decompress(file io.Reader, compression string, use func(io.Reader) error) error {
	switch compression {
	case extensionGzip:
		r, err := gzip.NewReader(file)
		if err != nil {
			return refuseLine(1, "%v", errNotDecompressed(err))
		}
		return use(decodingReader{r, errNotDecompressed})
	case extensionZstd:
		r, err := zstd.NewReader(file, zstd.WithDecoderMaxWindow(maxWindow))
		if err != nil {
			return err
		}
		defer r.Close()
		return use(decodingReader{r, errNotDecompressed})
	default:
		return use(file)
	}
}

// watchedReader keeps the first failure of a disk or a network, which the decoders above it would reword.
type watchedReader struct {
	io.Reader
	failure error
}

func (w *watchedReader) Read(p []byte) (int, error) {
	if w.failure != nil {
		return 0, w.failure
	}
	n, err := w.Reader.Read(p)
	if !errors.Is(err, io.EOF) {
		w.failure = err
	}
	return n, err
}

// decodingReader words a decoder's error as a fault of the file, unless a decoder below it has done so.
type decodingReader struct {
	io.Reader
	explain func(cause error) *proto.Error
}

func (d decodingReader) Read(p []byte) (int, error) {
	n, err := d.Reader.Read(p)
	if _, explained := errors.AsType[*proto.Error](err); err != nil && !explained && !errors.Is(err, io.EOF) {
		err = d.explain(err)
	}
	return n, err
}

func errNotDecompressed(cause error) *proto.Error {
	return proto.Errorf(proto.CodeValidation,
		"the file is cut short, damaged, or not compressed as its name says: %v", cause)
}
