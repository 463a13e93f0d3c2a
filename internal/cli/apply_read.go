package cli

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/katacron/katacron/internal/jobfile"
)

// readPath reads one --file. It remarks on a file without documents, which most often comes from a failed generator.
func (r *applyRun) readPath(path string) ([]*jobfile.Document, error) {
	if path == "" {
		return nil, usage("--file is empty")
	}
	files, err := filesAt(path)
	if err != nil {
		return nil, invalid("%v", err)
	}
	var documents []*jobfile.Document
	for _, file := range files {
		read, err := r.readDocuments(file)
		if err != nil {
			return nil, err
		}
		documents = append(documents, read...)
	}
	if r.prune && !slices.ContainsFunc(documents, func(d *jobfile.Document) bool { return !d.Deleted }) {
		return nil, invalid("--file %s has no job or workflow, and --prune takes no empty input", path)
	}
	if len(documents) == 0 && !r.json {
		r.note("--file %s has no job or workflow.", path)
	}
	return documents, nil
}

func filesAt(path string) ([]string, error) {
	isDir := func(path string) bool {
		info, err := os.Stat(path)
		return err == nil && info.IsDir()
	}
	if path == "-" || !isDir(path) {
		return []string{path}, nil
	}
	entries, err := os.ReadDir(path)
	var files []string
	for _, entry := range entries {
		if file := filepath.Join(path, entry.Name()); jobfile.Takes(entry.Name()) && !isDir(file) {
			files = append(files, file)
		}
	}
	return files, err
}

func (r *applyRun) readDocuments(path string) ([]*jobfile.Document, error) {
	data, err := r.readUpTo(path, jobfile.MaxFileBytes, "one file")
	if err != nil {
		return nil, err
	}
	if path == "-" {
		path = "standard input"
	}
	documents, err := jobfile.Read(path, data)
	for _, d := range documents {
		if d.Partial && r.prune {
			return nil, invalid("%s is one page of a longer list, so --prune would delete what the others hold", path)
		}
		if d.Actor, err = r.actorOf(d.Actor); err != nil {
			return nil, d.Blame(err)
		}
	}
	return documents, err
}
