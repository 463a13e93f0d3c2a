package cli

import (
	"flag"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/katacron/katacron/internal/daemon"
	"github.com/katacron/katacron/internal/daemon/daemontest"
)

var promise = flag.Bool("promise", false, "add what is new to the list of what is promised")

// A program written against a release must keep working. So each line of the list holds for good.
func TestAllThatIsPromisedIsStillThere(t *testing.T) {
	const list = "testdata/promised.txt"
	offered := slices.Concat(commandsOf(newRoot()), routesOf(t))
	for _, pkg := range []string{"backup", "cron", "cron/schedule", "eventlog", "federation", "fold", "proto", "proto/client"} {
		offered = append(offered, exportsOf(t, pkg)...)
	}
	data, err := os.ReadFile(list)
	if err != nil {
		t.Fatal(err)
	}
	promised := strings.FieldsFunc(string(data), func(r rune) bool { return r == '\n' })
	for _, line := range promised {
		if !slices.Contains(offered, line) {
			t.Errorf("this is promised, and is gone or has changed: %s", line)
		}
	}
	if *promise {
		all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(promised, offered))))
		if err := os.WriteFile(list, []byte(strings.Join(all, "\n")+"\n"), 0o600); err != nil {
			t.Fatal(err)
		}
		return
	}
	for _, line := range offered {
		if !slices.Contains(promised, line) {
			t.Errorf("this is new; hide it, or promise it for good with `go test ./internal/cli -promise`: %s", line)
		}
	}
}

func commandsOf(cmd *cobra.Command) []string {
	lines := []string{cmd.CommandPath()}
	cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
		if lines = append(lines, cmd.CommandPath()+" --"+f.Name); f.Shorthand != "" {
			lines = append(lines, cmd.CommandPath()+" -"+f.Shorthand)
		}
	})
	for _, sub := range cmd.Commands() {
		lines = append(lines, commandsOf(sub)...)
	}
	return lines
}

func routesOf(t *testing.T) (lines []string) {
	var paths map[string]map[string]struct {
		Parameters []struct {
			In   string `json:"in"`
			Name string `json:"name"`
		} `json:"parameters"`
	}
	if err := json.Unmarshal([]byte(daemontest.New(t, daemon.Config{}).Get("/openapi.json").Raw("paths")), &paths); err != nil {
		t.Fatal(err)
	}
	for path, methods := range paths {
		for method, op := range methods {
			route := "route " + strings.ToUpper(method) + " " + strings.TrimPrefix(path, "/api/v1")
			lines = append(lines, route)
			for _, p := range op.Parameters {
				if p.In != "path" {
					lines = append(lines, route+" "+p.Name)
				}
			}
		}
	}
	return lines
}

// exportsOf returns a package's exported names with their types, and the JSON fields of federation's messages.
func exportsOf(t *testing.T, pkg string) (lines []string) {
	add := func(name string, rest ...string) {
		lines = append(lines, strings.Join(strings.Fields(pkg+"."+name+" "+strings.Join(rest, " ")), " "))
	}
	files, _ := filepath.Glob(filepath.Join("../..", pkg, "*.go"))
	for _, path := range slices.DeleteFunc(files, func(path string) bool { return strings.HasSuffix(path, "_test.go") }) {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		ast.Inspect(file, func(node ast.Node) bool {
			switch n := node.(type) {
			case *ast.FuncDecl:
				name := n.Name.Name
				if n.Recv != nil {
					name = strings.TrimPrefix(typesOf(n.Recv), "*") + "." + name
				}
				if n.Name.IsExported() && token.IsExported(name) {
					add(fmt.Sprintf("%s(%s)", name, typesOf(n.Type.Params)), typesOf(n.Type.Results))
				}
			case *ast.ValueSpec:
				for i, name := range n.Names {
					if name.IsExported() {
						add(name.Name, spelling(n.Values, i))
					}
				}
			case *ast.TypeSpec:
				typeNames(n, pkg == "federation", add)
			default:
				return true
			}
			return false
		})
	}
	return lines
}

func typeNames(spec *ast.TypeSpec, messages bool, add func(string, ...string)) {
	body, isStruct := spec.Type.(*ast.StructType)
	if !isStruct {
		if spec.Name.IsExported() {
			add(spec.Name.Name, types.ExprString(spec.Type))
		}
		return
	}
	if spec.Name.IsExported() {
		add(spec.Name.Name, "struct")
	}
	for _, field := range body.Fields.List {
		var member string
		if field.Tag != nil {
			_, member, _ = strings.Cut(field.Tag.Value, `json:"`)
			member = member[:max(0, strings.IndexAny(member, `,"`))]
		}
		switch {
		case !spec.Name.IsExported() && messages && member != "":
			add("json", member)
		case spec.Name.IsExported() && field.Names == nil:
			add(spec.Name.Name, "embeds", types.ExprString(field.Type))
		case spec.Name.IsExported():
			for _, name := range field.Names {
				if name.IsExported() {
					add(spec.Name.Name+"."+name.Name, types.ExprString(field.Type), member)
				}
			}
		}
	}
}

func typesOf(fields *ast.FieldList) string {
	var all []string
	for i := 0; fields != nil && i < len(fields.List); i++ {
		all = append(all, slices.Repeat([]string{types.ExprString(fields.List[i].Type)}, max(1, len(fields.List[i].Names)))...)
	}
	return strings.Join(all, ", ")
}

// spelling returns the value of a constant that is a string, which is then a word of the protocol.
func spelling(values []ast.Expr, i int) string {
	if i < len(values) {
		if literal, ok := values[i].(*ast.BasicLit); ok && literal.Kind == token.STRING {
			return literal.Value
		}
	}
	return ""
}
