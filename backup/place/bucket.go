package place

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/s3utils"
)

// An upload holds one part in memory. S3 takes 10,000 parts, so a file can have 78 GiB.
const partBytes = 8 << 20

// bucket is a place in object storage.
type bucket struct {
	client *minio.Core
	name   string
	// prefix is empty or ends in a slash.
	prefix string
}

func newBucket(location string, opts Options) (Place, error) {
	name, prefix, err := splitS3(location)
	if err != nil {
		return nil, err
	}
	if prefix != "" && !strings.HasSuffix(prefix, "/") {
		prefix += "/"
	}
	client, err := newClient(opts)
	if err != nil {
		return nil, err
	}
	return &bucket{client: client, name: name, prefix: prefix}, nil
}

// splitS3 does not repeat a location in its errors, since one that is wrong may hold credentials.
func splitS3(location string) (bucketName, key string, err error) {
	bucketName, key, _ = strings.Cut(strings.TrimPrefix(location, s3Scheme), "/")
	switch {
	case strings.ContainsAny(bucketName, ":@") || strings.Contains(key, "?"):
		return "", "", invalid("s3://bucket/path has no room for a server's address, credentials or options").
			WithHint("give the server in --s3-endpoint, and the rest in the AWS variables")
	case s3utils.CheckValidBucketName(bucketName) != nil:
		return "", "", invalid("s3:// must be followed by a bucket's name, of 3 to 63 letters, digits, dots and dashes")
	case key != "" && (key == "." || key == "./" || !fs.ValidPath(strings.TrimSuffix(key, "/"))):
		return "", "", invalid("the path in s3://bucket/path must not have a part that is empty, . or ..")
	default:
		return bucketName, key, nil
	}
}

func (b *bucket) String() string          { return strings.TrimSuffix(b.Path(""), "/") }
func (b *bucket) Endpoint() string        { return b.client.EndpointURL().String() }
func (b *bucket) Path(name string) string { return s3Scheme + b.name + "/" + b.prefix + name }

// errNotFilled ends an upload in place of fill's own error. That may be io.ErrUnexpectedEOF, which the
// library takes for the end of the file.
var errNotFilled = errors.New("the file could not be written to its end")

// Put makes a multipart upload, which becomes an object only with its last request. The library aborts one
// that fails, also when ctx has ended.
func (b *bucket) Put(ctx context.Context, name string, fill func(io.Writer) error) error {
	r, w := io.Pipe()
	uploaded := make(chan error, 1)
	go func() {
		_, err := b.client.Client.PutObject(ctx, b.name, b.prefix+name, r, -1, minio.PutObjectOptions{
			PartSize: partBytes,
			// The server checks each part by its MD5, which more servers know than a signature for each chunk.
			// To Google the library sends one request of unknown length, which can have no MD5.
			SendContentMd5:       !s3utils.IsGoogleEndpoint(*b.client.EndpointURL()),
			DisableContentSha256: true,
		})
		r.Close()
		uploaded <- err
	}()
	fillErr := fill(w)
	if fillErr != nil {
		w.CloseWithError(errNotFilled)
	} else {
		w.Close()
	}
	err := <-uploaded
	if errors.Is(err, errNotFilled) {
		return fillErr
	}
	return cmp.Or(b.explain(ctx, "write", b.Path(name), err), fillErr)
}

func (b *bucket) Open(ctx context.Context, name string) (io.ReadCloser, int64, error) {
	body, info, _, err := b.client.GetObject(ctx, b.name, b.prefix+name, minio.GetObjectOptions{})
	if err != nil {
		return nil, 0, b.explain(ctx, "read", b.Path(name), err)
	}
	explain := func(err error) error { return b.explain(ctx, "read", b.Path(name), err) }
	return download{body, explain}, info.Size, nil
}

// download keeps a connection that was cut from passing for a file that is cut short.
type download struct {
	io.ReadCloser
	explain func(error) error
}

func (d download) Read(p []byte) (int, error) {
	n, err := d.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = d.explain(err)
	}
	return n, err
}

func (b *bucket) List(ctx context.Context) ([]File, error) {
	var files []File
	for object := range b.client.ListObjectsIter(ctx, b.name, minio.ListObjectsOptions{Prefix: b.prefix}) {
		if object.Err != nil {
			return nil, b.explain(ctx, "list", b.String(), object.Err)
		}
		name := strings.TrimPrefix(object.Key, b.prefix)
		if name != "" && !strings.Contains(name, "/") {
			files = append(files, File{Name: name, Bytes: object.Size})
		}
	}
	// The library ends the list without an error when ctx ends.
	return files, ctx.Err()
}

func (b *bucket) Remove(ctx context.Context, name string) error {
	err := b.client.RemoveObject(ctx, b.name, b.prefix+name, minio.RemoveObjectOptions{})
	return b.explain(ctx, "remove", b.Path(name), err)
}

// RemoveUnfinished looks at the first thousand unfinished uploads, which is the most that S3 lists at once.
func (b *bucket) RemoveUnfinished(ctx context.Context, matches func(string) bool) error {
	unfinished, err := b.client.ListMultipartUploads(ctx, b.name, b.prefix, "", "", "/", 1000)
	for _, upload := range unfinished.Uploads {
		if err == nil && matches(strings.TrimPrefix(upload.Key, b.prefix)) {
			err = b.client.AbortMultipartUpload(ctx, b.name, upload.Key, upload.UploadID)
		}
	}
	return b.explain(ctx, "remove the unfinished uploads in", b.String(), err)
}
