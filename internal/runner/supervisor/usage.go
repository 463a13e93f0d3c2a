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
)

const (
	usagePoll     = 500 * time.Millisecond
	maxUsageBytes = 64 << 10
	// No count is believed beyond this, so that no sum overflows.
	maxTokens = 1 << 40
)

// ErrOverBudget is the cause with which a run ends when its agents have used more tokens than it may.
var ErrOverBudget = errors.New("the token budget is used up")

// Usage is what an agent reports, in the file that KATA_USAGE_FILE names.
type Usage struct {
	InputTokens  int64 `json:"input_tokens"`
	OutputTokens int64 `json:"output_tokens"`
}

// Tokens returns the sum.
func (u Usage) Tokens() int64 { return u.InputTokens + u.OutputTokens }

// meter adds up the reports of one run's agents.
type meter struct {
	limit int64
	stop  context.CancelCauseFunc

	mu      sync.Mutex
	reports map[string]Usage // by file
}

func (m *meter) total() (sum Usage) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, usage := range m.reports {
		sum = Usage{sum.InputTokens + usage.InputTokens, sum.OutputTokens + usage.OutputTokens}
	}
	return sum
}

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

// run runs an agent, and cuts the whole run short if the agent's report goes past the limit meanwhile.
func (m *meter) run(ctx context.Context, p *process, dir, agent string, log *Log) (*os.ProcessState, error) {
	left := m.limit - m.total().Tokens()
	if m.limit > 0 && left <= 0 {
		m.stop(ErrOverBudget)
		return nil, ErrOverBudget
	}
	file, err := os.CreateTemp(dir, url.QueryEscape(agent)+"@*.json")
	if err != nil {
		return nil, err
	}
	path := file.Name()
	defer os.Remove(path) // the agent may have removed it, and the runner's next start removes any that are left
	if err := file.Close(); err != nil {
		return nil, err
	}
	p.env = append(p.env, "KATA_USAGE_FILE="+path)
	ended := make(chan struct{})
	var polling sync.WaitGroup
	if m.limit > 0 {
		p.env = append(p.env, "KATA_MAX_TOKENS="+strconv.FormatInt(left, 10))
		polling.Go(func() { m.poll(path, ended) })
	}
	state, err := p.run(ctx)
	close(ended)
	polling.Wait()
	if err := m.read(path); err != nil {
		log.Note("cannot read the agent's usage: %v", err)
	}
	return state, err
}

func (m *meter) poll(path string, ended <-chan struct{}) {
	for tick := time.Tick(usagePoll); ; {
		select {
		case <-ended:
			return
		case <-tick:
		}
		// A report that is half written is read at the next tick.
		if m.read(path) == nil && m.total().Tokens() > m.limit {
			m.stop(ErrOverBudget)
		}
	}
}

// LeftoverUsage returns the tokens, by agent, in the reports that a crash left in a directory.
func LeftoverUsage(dir string) map[string]int64 {
	tokens := map[string]int64{}
	files, _ := os.ReadDir(dir) // none, at the first start
	for _, file := range files {
		var m meter
		name, _, _ := strings.Cut(file.Name(), "@")
		if agent, err := url.QueryUnescape(name); err == nil && m.read(filepath.Join(dir, file.Name())) == nil {
			tokens[agent] += m.total().Tokens()
		}
	}
	return tokens
}
