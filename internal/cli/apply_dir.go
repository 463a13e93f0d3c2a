package cli

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/katacron/katacron/internal/jobfile"
)

// fileTree is what lies below a directory that was given to apply.
type fileTree struct {
	// files are to be read, and ignored holds the files and hidden directories that are not.
	files, ignored []string
	// brokenLinks lead nowhere, and may have been meant to lead to directories.
	brokenLinks []string
	entered     map[string]bool
}

// realPath is the same for all the ways to a file.
func realPath(path string) (string, error) {
	// Links come first, since making a path absolute would drop a .. that follows one.
	path, err := filepath.EvalSymlinks(path)
	if err != nil || filepath.IsAbs(path) {
		return path, err
	}
	dir, err := os.Getwd()
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	return filepath.Join(dir, path), err
}

func listTree(dir string) (*fileTree, error) {
	t := &fileTree{entered: map[string]bool{}}
	return t, t.enter(dir, nil)
}

// enter follows links, since every entry of a mounted ConfigMap is one. It follows none that leads back to a
// directory on the way here, or to one above those. outer holds their real paths.
func (t *fileTree) enter(dir string, outer []string) error {
	target, err := realPath(dir)
	if err != nil {
		return err
	}
	within := func(path string) bool { return strings.HasPrefix(path, strings.TrimSuffix(target, "/")+"/") }
	if t.entered[target] || slices.ContainsFunc(outer, within) {
		return nil
	}
	t.entered[target] = true
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		// Join would drop a .. in dir that follows a link.
		path := strings.TrimSuffix(dir, "/") + "/" + entry.Name()
		if err := t.add(path, append(outer, target)); err != nil {
			return err
		}
	}
	return nil
}

func (t *fileTree) add(path string, outer []string) error {
	name := filepath.Base(path)
	info, err := os.Stat(path)
	switch {
	case strings.HasPrefix(name, "."):
		t.ignored = append(t.ignored, path)
	case err != nil && (jobfile.Takes(name) || errors.Is(err, fs.ErrPermission)):
		return err
	case err != nil:
		t.brokenLinks = append(t.brokenLinks, path)
	case info.IsDir():
		return t.enter(path, outer)
	case !jobfile.Takes(name):
		t.ignored = append(t.ignored, path)
	case !info.Mode().IsRegular():
		return errors.New(path + " is not a regular file")
	default:
		t.files = append(t.files, path)
	}
	return nil
}

// checkPruning refuses to delete a job or workflow that is named in a file which was passed over, or may have been
// in an empty one.
func (r *applyRun) checkPruning(to *destination) error {
	pruned := map[string]*jobfile.Step{}
	for _, step := range slices.Concat(to.plan.PrunedWorkflows, to.plan.PrunedJobs) {
		pruned[step.Name] = step
	}
	if len(pruned) == 0 {
		return nil
	}
	if r.blank != "" {
		return invalid("%s is empty, as after a failed export, and --prune may delete what it held", r.blank).
			WithHint("remove the file, or put a comment in it")
	}
	for _, path := range regularFilesAt(r.ignored) {
		if target, _ := realPath(path); r.read[target] != nil {
			continue
		}
		data, _ := r.readUpTo(path, jobfile.MaxFileBytes, "one file") // one that cannot be read was never applied
		for _, found := range jobfile.NamesIn(path, data) {
			here := found.Namespace == "" || found.Namespace == to.name || r.projectFlag != ""
			if step := pruned[found.Name]; step != nil && here {
				return invalid("--prune would delete the %s %q, which is in %s, a file that was not applied",
					step.Kind, step.Name, path).
					WithHint("to keep it, add -f %s; to delete it, remove that file", path)
			}
		}
	}
	return nil
}

// regularFilesAt lists what it can of the files at and below the paths. Git's own are never definitions.
func regularFilesAt(paths []string) (files []string) {
	for _, root := range paths {
		if info, err := os.Stat(root); err == nil && info.IsDir() {
			root += "/" // so that a link is followed
		}
		_ = filepath.WalkDir(root, func(path string, _ fs.DirEntry, _ error) error {
			info, err := os.Stat(path)
			switch {
			case err != nil:
			case info.IsDir() && filepath.Base(path) == ".git":
				return fs.SkipDir
			case info.Mode().IsRegular() && info.Size() <= jobfile.MaxFileBytes:
				files = append(files, path)
			}
			return nil
		})
	}
	return files
}
