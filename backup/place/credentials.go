package place

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/minio/minio-go/v7/pkg/credentials"
	"gopkg.in/ini.v1"

	"github.com/katacron/katacron/proto"
)

// awsCredentials takes keys from the AWS variables, or else from the shared credentials file. The library's
// own providers are not used, since they go on without credentials, start programs and call other servers.
type awsCredentials struct{}

// IsExpired has the keys read for each request, so that a running daemon follows a file that was renewed.
func (awsCredentials) IsExpired() bool { return true }

func (c awsCredentials) RetrieveWithCredContext(*credentials.CredContext) (credentials.Value, error) {
	return c.Retrieve()
}

func (awsCredentials) Retrieve() (credentials.Value, error) {
	keys := credentials.Value{
		AccessKeyID:     getenv("AWS_ACCESS_KEY_ID"),
		SecretAccessKey: getenv("AWS_SECRET_ACCESS_KEY"),
		SessionToken:    getenv("AWS_SESSION_TOKEN"),
		SignerType:      credentials.SignatureV4,
	}
	switch {
	case keys.AccessKeyID == "" && keys.SecretAccessKey == "":
		return profileCredentials()
	case keys.AccessKeyID == "" || keys.SecretAccessKey == "":
		return credentials.Value{}, errNoCredentials("only one of AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY is set")
	default:
		return keys, nil
	}
}

func profileCredentials() (credentials.Value, error) {
	var none credentials.Value
	path := getenv("AWS_SHARED_CREDENTIALS_FILE")
	if userHome, err := os.UserHomeDir(); path == "" && err == nil {
		path = filepath.Join(userHome, ".aws", "credentials")
	}
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return none, errNoCredentials("there are no credentials")
	} else if err != nil {
		return none, errNoCredentials("the credentials cannot be read: %v", err)
	}
	file, err := ini.LoadSources(ini.LoadOptions{InsensitiveKeys: true, SpaceBeforeInlineComment: true}, text)
	if err != nil {
		// The cause is left out, since it quotes a line of the file.
		return none, errNoCredentials("%s has a line that is neither [profile] nor key = value", path)
	}
	name := cmp.Or(getenv("AWS_PROFILE"), "default")
	profile := file.Section(name)
	keys := credentials.Value{
		AccessKeyID:     profile.Key("aws_access_key_id").Value(),
		SecretAccessKey: profile.Key("aws_secret_access_key").Value(),
		SessionToken:    profile.Key("aws_session_token").Value(),
		SignerType:      credentials.SignatureV4,
	}
	if keys.AccessKeyID == "" || keys.SecretAccessKey == "" {
		return none, errNoCredentials("%s has no pair of keys for the profile %s", path, name)
	}
	return keys, nil
}

func errNoCredentials(format string, args ...any) error {
	return proto.Errorf(proto.CodeAuthRequired, format, args...).
		WithHint("set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or put the keys in ~/.aws/credentials")
}
