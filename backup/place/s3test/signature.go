package s3test

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/http"
	"regexp"
	"strings"
)

var authorization = regexp.MustCompile(
	`^AWS4-HMAC-SHA256 Credential=([^/]+)/([^,]+), ?SignedHeaders=([^,]+), ?Signature=(\w+)$`)

// checkSignature works out a request's Signature Version 4 without the client's library.
// It returns S3's code for the refusal, or nothing if the request is in order.
func checkSignature(r *http.Request) string {
	match := authorization.FindStringSubmatch(r.Header.Get("Authorization"))
	if match == nil {
		return "AccessDenied"
	}
	accessKey, scope, signedHeaders, signature := match[1], match[2], match[3], match[4]
	switch {
	case accessKey != AccessKey:
		return "InvalidAccessKeyId"
	case r.Header.Get("X-Amz-Security-Token") != SessionToken:
		return "InvalidToken"
	case !strings.HasSuffix(scope, "/"+Region+"/s3/aws4_request"):
		return "AuthorizationHeaderMalformed"
	}
	request := []string{r.Method, r.URL.EscapedPath(), strings.ReplaceAll(r.URL.Query().Encode(), "+", "%20")}
	for name := range strings.SplitSeq(signedHeaders, ";") {
		value := r.Header.Get(name)
		if name == "host" {
			value = r.Host
		}
		request = append(request, name+":"+value)
	}
	request = append(request, "", signedHeaders, r.Header.Get("X-Amz-Content-Sha256"))
	digest := sha256.Sum256([]byte(strings.Join(request, "\n")))
	signed := fmt.Sprintf("AWS4-HMAC-SHA256\n%s\n%s\n%x", r.Header.Get("X-Amz-Date"), scope, digest)

	// Each part of the scope derives the next key, and the last key signs.
	sum := []byte("AWS4" + SecretKey)
	for _, text := range append(strings.Split(scope, "/"), signed) {
		mac := hmac.New(sha256.New, sum)
		mac.Write([]byte(text))
		sum = mac.Sum(nil)
	}
	if hex.EncodeToString(sum) != signature {
		return "SignatureDoesNotMatch"
	}
	return ""
}
