package cli

import (
	"bytes"
	"os"
	"slices"

	"github.com/katacron/katacron/internal/jobfile"
)

// applyInput is what one apply has found in its files.
type applyInput struct {
	documents []*jobfile.Document
	// read holds the documents of each file by its real path, so that a file which is reached twice counts once.
	read map[string][]*jobfile.Document
	// ignored holds the files and hidden directories that were passed over.
	ignored []string
	// blank is a file in a directory that has nothing in it, if there is one.
	blank string
}

// readPath reads one --file. It remarks on a file without documents, which most often comes from a failed generator.
func (r *applyRun) readPath(path string) (err error) {
	if path == "" {
		return usage("--file is empty")
	}
	var documents []*jobfile.Document
	if info, statErr := os.Stat(path); path != "-" && statErr == nil && info.IsDir() {
		documents, err = r.readDir(path)
	} else {
		documents, err = r.readFile(path, false)
	}
	if err != nil {
		return err
	}
	if r.prune && !slices.ContainsFunc(documents, func(d *jobfile.Document) bool { return !d.Deleted }) {
		return invalid("--file %s has no job or workflow, and --prune takes no empty input", path)
	}
	if len(documents) == 0 && !r.json {
		r.note("--file %s has no job or workflow.", path)
	}
	return nil
}

func (r *applyRun) readDir(dir string) ([]*jobfile.Document, error) {
	tree, err := listTree(dir)
	if err != nil {
		return nil, invalid("%v", err)
	}
	r.ignored = append(r.ignored, tree.ignored...)
	for _, link := range tree.brokenLinks {
		if r.prune {
			return nil, invalid("%s is a link that leads nowhere, and --prune may delete what it led to", link).
				WithHint("mend the link, or remove it")
		}
		r.skip(link, "is a link that leads nowhere")
	}
	var documents []*jobfile.Document
	for _, file := range tree.files {
		read, err := r.readFile(file, true)
		if err != nil {
			return nil, err
		}
		documents = append(documents, read...)
	}
	return documents, nil
}

func (r *applyRun) skip(path, why string) {
	r.outcome.Skipped = append(r.outcome.Skipped, path)
	if !r.json {
		r.note("Skipped %s, which %s.", path, why)
	}
}

// readFile adds a file's documents to the input. A file in a directory may be about something else.
func (r *applyRun) readFile(path string, inDir bool) ([]*jobfile.Document, error) {
	name, key := inputName(path), path
	if target, err := realPath(path); path != "-" && err == nil {
		key = target
	}
	if documents := r.read[key]; documents != nil {
		return documents, nil
	}
	data, err := r.readUpTo(path, jobfile.MaxFileBytes, "one file")
	if err != nil {
		return nil, err
	}
	if inDir && len(bytes.TrimSpace(data)) == 0 {
		r.blank = path
	}
	documents, err := jobfile.Read(name, data)
	if err != nil && inDir && jobfile.Unrelated(name, data) {
		r.skip(path, "holds no job or workflow")
		r.ignored = append(r.ignored, path)
		return nil, nil
	}
	for _, d := range documents {
		if d.Partial && r.prune {
			return nil, invalid("%s is one page of a longer list, so --prune would delete what the others hold", name)
		}
		if d.Actor, err = r.actorOf(d.Actor); err != nil {
			return nil, d.Blame(err)
		}
	}
	r.read[key] = documents
	r.documents = append(r.documents, documents...)
	return documents, err
}
