package main

import (
	"fmt"
	"os"
	"slices"

	"filippo.io/age"
	"github.com/rogpeppe/go-internal/testscript"

	"github.com/katacron/katacron/backup/place/s3test"
)

// scriptS3 holds a script's S3 server, once it has started one.
type scriptS3 struct{ *s3test.Server }

func cmdS3(ts *testscript.TestScript, _ bool, args []string) {
	server := ts.Value("s3").(*scriptS3)
	switch args[0] {
	case "start":
		server.Server = s3test.Start()
		ts.Defer(server.Close)
		for name, value := range server.Env() {
			ts.Setenv(name, value)
		}
	case "fault":
		if !slices.Contains(s3test.Faults, s3test.Fault(args[1])) {
			ts.Fatalf("the faults are %v", s3test.Faults)
		}
		server.SetFault(s3test.Fault(args[1]))
	case "ls":
		out := ts.Stdout()
		for _, key := range server.Keys() {
			fmt.Fprintln(out, key)
		}
		for _, key := range server.Unfinished() {
			fmt.Fprintln(out, "unfinished", key)
		}
	case "get":
		ts.Check(os.WriteFile(ts.MkAbs(args[2]), server.Object(args[1]), 0o600))
	case "put":
		server.SetObject(args[1], []byte(ts.ReadFile(args[2])))
	default:
		ts.Fatalf("s3 has no %s", args[0])
	}
}

// awsEnv returns the script's AWS variables, with those that it lacks empty, so that a daemon has none of the
// machine's own.
func awsEnv(ts *testscript.TestScript) []string {
	env := []string{"AWS_SHARED_CREDENTIALS_FILE=" + ts.MkAbs("aws-credentials")}
	for _, name := range []string{
		"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_PROFILE", "AWS_REGION",
		"AWS_DEFAULT_REGION", "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_CA_BUNDLE",
	} {
		env = append(env, name+"="+ts.Getenv(name))
	}
	return env
}

func cmdKeygen(ts *testscript.TestScript, _ bool, args []string) {
	identity := must(age.GenerateX25519Identity())
	text := fmt.Sprintf("# public key: %s\n%s\n", identity.Recipient(), identity)
	ts.Check(os.WriteFile(ts.MkAbs(args[1]), []byte(text), 0o600))
	ts.Setenv(args[0], identity.Recipient().String())
}
