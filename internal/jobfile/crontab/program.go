package crontab

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strings"
)

// The program comes early, and the rest of a long command would only cost time.
const maxSearchedBytes, maxSubstitutionDepth = 2000, 5

var (
	programName = regexp.MustCompile(`^[A-Za-z][\w.+-]{0,39}$`)
	// substitution matches an innermost $(...) or $((...)), or a command in backquotes.
	substitution = regexp.MustCompile("\\$\\(\\([^()]*\\)\\)|\\$\\([^()]*\\)|`[^`]*`")
	// shellToken matches a test in double brackets, a redirection with its target, an operator or a word.
	shellToken = regexp.MustCompile(
		`\[\[ .*? \]\]|\d*[<>]+&?\s*[^\s;&|()]*|[;&|()]|(?:'[^']*'|"(?:[^"\\]|\\.)*"|\\.|[^\s'"\\;&|()<>])+`)

	// A command that starts with one of these only prepares for the next command.
	preludes = strings.Fields("cd test [ command sleep source . export set umask ulimit for case fi done exit")
	// These programs often decide whether the work is done, or log it. They name a job only if nothing else does.
	helpers = strings.Fields("date echo printf expr grep pgrep logger mkdir true")
	// These words come before the one that says what a command does.
	prefixes = strings.Fields("exec env nice ionice nohup sudo timeout flock chronic sh bash if then else do")
)

// programIn returns the name of the program that does a command's work.
func programIn(command string) string {
	command = command[:min(len(command), maxSearchedBytes)]
	for range maxSubstitutionDepth {
		command = substitution.ReplaceAllLiteralString(command, "$_")
	}
	main, helper := searchPrograms(command)
	return cmp.Or(main, helper, "job")
}

// searchPrograms returns the first program that is no helper, and the first helper before it.
func searchPrograms(command string) (main, helper string) {
	var previous string
	var inArguments, awaitsLockFile bool
	for _, token := range shellToken.FindAllString(command, -1) {
		word := dequote(token)
		base := path.Base(word)
		switch {
		case len(token) == 1 && strings.ContainsAny(token, ";&|()"):
			inArguments, awaitsLockFile = false, false
		case inArguments, previous == "-u", previous == "-g":
		case previous == "-c" && word != token:
			innerMain, innerHelper := searchPrograms(word)
			if helper = cmp.Or(helper, innerHelper); innerMain != "" {
				return innerMain, helper
			}
		case token[0] == '#':
			return "", helper
		case slices.Contains(preludes, base):
			inArguments = true
		case awaitsLockFile && strings.Contains(word, "/"), awaitsLockFile && programName.MatchString(word):
			awaitsLockFile = false
		case slices.Contains(prefixes, base):
			awaitsLockFile = base == "flock"
		case !programName.MatchString(base) || strings.ContainsAny(word, "=<>"):
		case slices.Contains(helpers, base):
			helper = cmp.Or(helper, base)
			inArguments = true
		default:
			return base, helper
		}
		previous = token
	}
	return "", helper
}
