package supervisor

import (
	"bytes"
	"context"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/katacron/katacron/internal/textio"
	"github.com/katacron/katacron/proto"
)

const (
	usagePoll     = 500 * time.Millisecond
	maxUsageBytes = 64 << 10
	// No count is believed beyond this, so that no sum overflows.
	maxTokens = 1 << 40
)

// Usage is what an agent reports, in the file that KATA_USAGE_FILE names.
type Usage struct {
	InputTokens  int64 `json:"input_tokens"`
	OutputTokens int64 `json:"output_tokens"`
}

// Tokens returns the sum.
func (u Usage) Tokens() int64 { return u.InputTokens + u.OutputTokens }

// Plus returns the sum of two reports.
func (u Usage) Plus(other Usage) Usage {
	return Usage{u.InputTokens + other.InputTokens, u.OutputTokens + other.OutputTokens}
}

// meter adds up the reports of one run's agents.
type meter struct {
	// usedBefore is how much of the limit went under the run's earlier supervisors.
	limit, usedBefore int64
	stop              context.CancelCauseFunc

	mu      sync.Mutex
	reports map[string]Usage // by file
}

func (m *meter) total() (sum Usage) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, usage := range m.reports {
		sum = sum.Plus(usage)
	}
	return sum
}

func (m *meter) left() int64 { return m.limit - m.usedBefore - m.total().Tokens() }

func (m *meter) read(path string) error {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	text, err := textio.Read(file, maxUsageBytes)
	if err != nil || len(bytes.TrimSpace(text)) == 0 {
		return err
	}
	var usage Usage
	err = json.Unmarshal(text, &usage)
	inRange := func(tokens int64) bool { return tokens >= 0 && tokens <= maxTokens }
	if err != nil || !inRange(usage.InputTokens) || !inRange(usage.OutputTokens) {
		return errors.New(`it must hold one object such as {"input_tokens":10,"output_tokens":5}`)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.reports == nil {
		m.reports = map[string]Usage{}
	}
	m.reports[path] = usage
	return nil
}

// runAgent runs an agent, and cuts the whole run short if the agent's report goes past the limit.
func (e *execution) runAgent(p *process) (syscall.WaitStatus, error) {
	m := &e.meter
	left := m.left()
	if m.limit > 0 && left <= 0 {
		m.stop(OverBudget)
		return 0, errors.New("the token budget is used up")
	}
	file, err := os.CreateTemp(e.UsageDir, url.QueryEscape(e.AgentName)+"@"+e.Run.String()+".*.json")
	if err != nil {
		return 0, err
	}
	path := file.Name()
	defer os.Remove(path) // the agent may have removed it, and a runner removes any that are left
	if err := file.Close(); err != nil {
		return 0, err
	}
	p.env = append(p.env, "KATA_USAGE_FILE="+path)
	ended := make(chan struct{})
	var polling sync.WaitGroup
	if m.limit > 0 {
		p.env = append(p.env, "KATA_MAX_TOKENS="+strconv.FormatInt(left, 10))
		polling.Go(func() { m.poll(path, ended) })
	}
	status, err := e.runProcess(p)
	close(ended)
	polling.Wait()
	if err := m.enforce(path); err != nil {
		e.log.Note("cannot read the agent's usage: %v", err)
	}
	return status, err
}

// enforce reads a report, and ends the run if that takes it past the limit.
func (m *meter) enforce(path string) error {
	err := m.read(path)
	if m.limit > 0 && m.left() < 0 {
		m.stop(OverBudget)
	}
	return err
}

func (m *meter) poll(path string, ended <-chan struct{}) {
	for tick := time.Tick(usagePoll); ; {
		select {
		case <-ended:
			return
		case <-tick:
		}
		_ = m.enforce(path) // a report that is half written is read at the next tick
	}
}

// TakeLeftoverUsage removes from a directory the reports of runs that are over, which a supervisor that died has
// left there. It returns their tokens, by agent.
func TakeLeftoverUsage(dir string, isOver func(run proto.UID) bool) map[string]int64 {
	tokens := map[string]int64{}
	files, _ := os.ReadDir(dir) // the next start takes what cannot be read now
	for _, file := range files {
		name, rest, _ := strings.Cut(file.Name(), "@")
		uid, _, _ := strings.Cut(rest, ".")
		if run, _ := proto.ParseUID(uid); !isOver(run) {
			continue
		}
		var m meter
		path := filepath.Join(dir, file.Name())
		if agent, err := url.QueryUnescape(name); err == nil && m.read(path) == nil {
			tokens[agent] += m.total().Tokens()
		}
		_ = os.RemoveAll(path)
	}
	return tokens
}
