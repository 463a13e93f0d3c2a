package backup

import (
	"bufio"
	"errors"
	"io"
	"strings"

	"filippo.io/age"
	"filippo.io/age/armor"

	"github.com/katacron/katacron/backup/place"
	"github.com/katacron/katacron/proto"
)

// Identity is a secret key, which opens the backups that were encrypted to its public key.
type Identity = age.Identity

// IsSecretKey reports whether text holds an age secret key, which no message may then repeat.
func IsSecretKey(text string) bool { return strings.Contains(strings.ToUpper(text), "AGE-SECRET-KEY-") }

// ParseRecipients reads age public keys. Its errors do not repeat one, since it may be a secret key by mistake.
func ParseRecipients(keys []string) ([]age.Recipient, error) {
	const howToGet = "`age-keygen -y FILE` prints the public key of an identity file"
	var recipients []age.Recipient
	for i, key := range keys {
		if IsSecretKey(key) {
			return nil, proto.Errorf(proto.CodeValidation, "key %d is a secret key, and must be a public one", i+1).
				WithHint(howToGet)
		}
		parsed, err := age.ParseRecipients(strings.NewReader(strings.TrimSpace(key)))
		if err != nil {
			return nil, proto.Errorf(proto.CodeValidation,
				"key %d is not a whole age public key, which starts with age1", i+1).WithHint(howToGet)
		}
		recipients = append(recipients, parsed...)
	}
	if len(recipients) == 0 {
		return nil, nil
	}
	// Some keys are refused only in use, such as a post-quantum one beside a classic one.
	if _, err := age.Encrypt(io.Discard, recipients...); err != nil {
		return nil, proto.Errorf(proto.CodeValidation, "%v", err)
	}
	return recipients, nil
}

// ParseIdentities reads the secret keys in the text of an identity file. Its errors quote none of it.
func ParseIdentities(text string) ([]Identity, error) {
	var identities []Identity
	for i, line := range strings.Split(text, "\n") {
		line = strings.TrimSpace(line)
		if line == "" || strings.HasPrefix(line, "#") {
			continue
		}
		parsed, err := age.ParseIdentities(strings.NewReader(line))
		if err != nil {
			return nil, proto.Errorf(proto.CodeValidation,
				"line %d is not a whole age secret key, which starts with AGE-SECRET-KEY-", i+1).
				WithHint("give the file that age-keygen wrote; if it has a passphrase, `age -d FILE` prints its keys")
		}
		identities = append(identities, parsed...)
	}
	if len(identities) == 0 {
		return nil, proto.Errorf(proto.CodeValidation, "there is no age secret key in it")
	}
	return identities, nil
}

// ExposesKey reports whether a backup would put the daemon's key in object storage as plain text. The settings
// need no rule of their own, since a backup without the key withholds their secrets.
func ExposesKey(location string, withKey, encrypted bool) bool {
	return place.IsS3(location) && withKey && !encrypted
}

// oneUseKey returns a new pair of keys that can stand beside the given recipient, since age refuses to mix
// post-quantum keys with classic ones.
func oneUseKey(beside age.Recipient) (age.Recipient, Identity, error) {
	if _, postQuantum := beside.(*age.HybridRecipient); postQuantum {
		identity, err := age.GenerateHybridIdentity()
		if err != nil {
			return nil, nil, err
		}
		return identity.Recipient(), identity, nil
	}
	identity, err := age.GenerateX25519Identity()
	if err != nil {
		return nil, nil, err
	}
	return identity.Recipient(), identity, nil
}

func isEncrypted(file *bufio.Reader) bool {
	return startsWith(file, "age-encryption.org/") || startsWith(file, armor.Header)
}

// decrypt gives a missing or a wrong key another code than a damaged file, since an older backup is no way out.
func decrypt(file *bufio.Reader, identities []Identity) (io.Reader, error) {
	if len(identities) == 0 {
		return nil, proto.Errorf(proto.CodeAuthRequired, "the backup is encrypted").
			WithHint("give the file with its age secret key in --identity")
	}
	var encrypted io.Reader = file
	if startsWith(file, armor.Header) {
		encrypted = armor.NewReader(file)
	}
	decrypted, err := age.Decrypt(encrypted, identities...)
	if _, wrongKey := errors.AsType[*age.NoIdentityMatchError](err); wrongKey {
		return nil, proto.Errorf(proto.CodeForbidden, "the backup is encrypted to another key than any in --identity").
			WithHint("`age-keygen -y FILE` prints an identity's public key, which must have been a recipient")
	} else if err != nil {
		return nil, refuseLine(1, "%v", errNotDecrypted(err))
	}
	return decrypted, nil
}

func errNotDecrypted(cause error) *proto.Error {
	return proto.Errorf(proto.CodeValidation, "the encrypted file is cut short or damaged: %.200v", cause)
}
