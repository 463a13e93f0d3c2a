package console

import (
	"bytes"
	"net/http"
	"net/url"

	"github.com/katacron/katacron/proto"
)

// responseRecorder is an http.ResponseWriter that keeps the API's response in memory.
type responseRecorder struct {
	bytes.Buffer
	header http.Header
	status int
}

func (r *responseRecorder) Header() http.Header    { return r.header }
func (r *responseRecorder) WriteHeader(status int) { r.status = status }

// call makes a request of the API with the session's token. It must not be used inside a transaction.
func (v *pageRequest) call(method, path string, in, out any) error {
	body, err := proto.Encode(in)
	if err != nil {
		return proto.Errorf(proto.CodeValidation, "the form holds what is not text: %v", err)
	}
	req, err := http.NewRequestWithContext(v.r.Context(), method, "/api/v1"+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header.Set("Authorization", v.grant.authorization)
	answer := &responseRecorder{header: http.Header{}, status: http.StatusOK}
	v.api.ServeHTTP(answer, req)
	if answer.status >= http.StatusMultipleChoices {
		var refusal proto.ErrorResponse
		if err := proto.Decode(answer.Bytes(), &refusal); err != nil {
			return err
		}
		return refusal.Error
	}
	if out == nil {
		return nil
	}
	return proto.Decode(answer.Bytes(), out)
}

func (v *pageRequest) inProject(path string) string {
	return "/projects/" + v.Project.UID.String() + path
}

// jobAction pauses, resumes or triggers a job.
func (v *pageRequest) jobAction() error {
	uid, err := v.uid()
	if err != nil {
		return err
	}
	var request any
	verb := v.r.PathValue("verb")
	switch verb {
	case "pause":
		request = proto.ActorRequest{Actor: v.Actor}
	case "resume":
		request = proto.ResumeRequest{Actor: v.Actor, DiscardMissed: v.r.PostFormValue("discard") != ""}
	case "trigger":
		// The form's ID makes a double click one trigger.
		request = proto.TriggerRequest{Actor: v.Actor, ID: v.r.PostFormValue("id")}
	default:
		return proto.Errorf(proto.CodeNotFound, "a job can be paused, resumed or triggered")
	}
	if err = v.call(http.MethodPost, v.inProject("/cron/jobs/"+uid.String()+"/"+verb), request, nil); err == nil {
		redirect(v.w, v.Base+"jobs/"+uid.String()+"?done="+verb)
	}
	return err
}

// clear clears an inbox request. It names the request that was shown, so that a newer one is not cleared unseen.
func (v *pageRequest) clear() error {
	issue, err := v.uid()
	if err != nil {
		return err
	}
	request := proto.ClearRequest{Actor: v.Actor, To: v.r.PostFormValue("to")}
	if request.RequestUID, err = proto.ParseUID(v.r.PostFormValue("request")); err != nil {
		return err
	}
	path := v.inProject("/issues/" + issue.String() + "/actions/clear")
	if err = v.call(http.MethodPost, path, request, nil); err == nil {
		redirect(v.w, v.Base+"inbox?done=clear&for="+url.QueryEscape(v.r.PostFormValue("for")))
	}
	return err
}
