// Package jobclient holds what the command line and the MCP server must do alike with jobs: find one by its name, add
// one under a name that no other has, and work out the backlog that a write would start.
package jobclient

import (
	"context"
	"strings"

	"github.com/katacron/katacron/proto"
	"github.com/katacron/katacron/proto/client"
)

// Find resolves a ULID or a unique name among the records that list gives. A live record's name hides a deleted
// one's, unless a tombstone is what is wanted. Errors call a record by the noun.
func Find[D proto.Definition](
	noun, ref string, tombstone bool, list func(client.ListOptions) ([]proto.Record[D], error),
) (proto.UID, error) {
	if uid, err := proto.ParseUID(ref); err == nil {
		return uid, nil
	}
	if ref == "" {
		// A list without a name would hold every record.
		return proto.UID{}, proto.Errorf(proto.CodeValidation, "the %s's name is empty", noun)
	}
	for _, deleted := range []bool{tombstone, !tombstone} {
		records, err := list(client.ListOptions{Name: ref, IncludeDeleted: deleted})
		if err != nil {
			return proto.UID{}, err
		}
		var matches []string
		for _, record := range records {
			if record.Deleted() == deleted {
				matches = append(matches, record.UID.String())
			}
		}
		if len(matches) == 1 {
			return proto.ParseUID(matches[0])
		}
		if len(matches) > 1 {
			return proto.UID{}, proto.Errorf(proto.CodeValidation, "%d %ss are named %q; use a ULID: %s",
				len(matches), noun, ref, strings.Join(matches, ", ")).
				WithData("candidates", matches)
		}
	}
	return proto.UID{}, proto.Errorf(proto.CodeNotFound, "this project has no %s with the name or ULID %q", noun, ref)
}

// FindJob is Find among a project's jobs.
func FindJob(ctx context.Context, p client.Project, ref string) (proto.UID, error) {
	return Find("job", ref, false, func(opts client.ListOptions) ([]proto.Job, error) {
		list, err := p.Jobs(ctx, opts)
		return list.Jobs, err
	})
}

// FindWorkflow is Find among a project's workflows.
func FindWorkflow(ctx context.Context, p client.Project, ref string) (proto.UID, error) {
	return Find("workflow", ref, false, func(opts client.ListOptions) ([]proto.Workflow, error) {
		list, err := p.Workflows(ctx, opts)
		return list.Workflows, err
	})
}
