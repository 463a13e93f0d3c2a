package daemon

import (
	"context"
	"errors"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/katacron/katacron/eventlog"
	"github.com/katacron/katacron/fold"
	"github.com/katacron/katacron/internal/daemon/cluster"
	"github.com/katacron/katacron/internal/daemon/home"
	"github.com/katacron/katacron/internal/daemon/httplimit"
	"github.com/katacron/katacron/internal/daemon/metrics"
	"github.com/katacron/katacron/internal/daemon/ping"
	"github.com/katacron/katacron/proto"
)

// process is what a daemon has for as long as it runs. A lone daemon runs one hub for all that time, and a member of
// a cluster runs a new one whenever it leads.
type process struct {
	cfg *Config
	// ctx ends when the daemon should stop. fail ends it with an error.
	ctx       context.Context
	fail      context.CancelCauseFunc
	db        *home.Database
	token     string
	url       string
	metrics   *metrics.Metrics
	responses *httplimit.Budget
	reloads   *reloader
	// port is nil without --cluster-listen.
	port *cluster.Port

	// One of lone and member is set, but for the moment in which the daemon becomes a member. changing is held then.
	lone       atomic.Pointer[hub]
	member     atomic.Pointer[cluster.Member]
	changing   sync.Mutex
	memberAPI  atomic.Pointer[memberAPI]
	background sync.WaitGroup
}

// failure tells the cause of a stop that is an error from that of any other.
type failure struct{ error }

func run(ctx context.Context, cfg Config) (err error) {
	p := &process{cfg: &cfg, metrics: metrics.New(), responses: cfg.Limits.Responses()}
	p.ctx, p.fail = context.WithCancelCause(ctx)
	defer p.fail(nil)
	if p.reloads, err = newReloader(&cfg); err != nil {
		return err
	}
	if err := p.openDatabase(); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, p.db.Close()) }()
	if err := p.readHome(); err != nil {
		return err
	}
	listener, runtime, err := listen(ctx, &cfg)
	if err != nil {
		return err
	}
	defer listener.Close()
	p.url = runtime.URL
	if cfg.ClusterListen != "" {
		if p.port, err = cluster.Listen(ctx, cfg.ClusterListen, cfg.ClusterAdvertise); err != nil {
			return err
		}
		defer p.port.Close()
	}
	if err := p.start(); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, p.stop()) }()
	p.background.Go(func() { p.reloads.run(p.ctx) })
	err = p.serve(listener, runtime)
	if failed, ok := errors.AsType[failure](context.Cause(p.ctx)); ok {
		return failed.error
	}
	return err
}

func (p *process) openDatabase() (err error) {
	cfg := p.cfg
	logOptions := eventlog.Options{Committed: p.metrics.Committed, Logger: cfg.Logger}
	p.db, err = cfg.Home.OpenDatabase(p.ctx, logOptions, fold.Options{Now: cfg.Now})
	if err != nil || !cfg.Home.IsMember() || cfg.ClusterListen != "" {
		return err
	}
	if err := errors.Join(cluster.Dissolve(p.ctx, p.db), p.db.Close()); err != nil {
		return err
	}
	cfg.Logger.Warn("was the only member of its cluster, and is now a lone daemon, with no settings but its own")
	return p.openDatabase()
}

func (p *process) readHome() (err error) {
	cfg, store := p.cfg, p.db.Store()
	if info, err := os.Stat(string(cfg.Home)); err == nil && info.Mode().Perm()&0o077 != 0 {
		cfg.Logger.Warn("other users can enter the home; its files are private, but it should have mode 0700",
			"home", cfg.Home)
	}
	var wasMember bool
	if err := store.View(func(v *fold.View) error { wasMember = v.CommitNumber() > 0; return nil }); err != nil {
		return err
	}
	if wasMember && !cfg.Home.IsMember() {
		// As a lone daemon it would be a second hub beside its cluster.
		return cfg.Home.ErrUnfitMember("it has a member's database, and no " + home.MemberFile)
	}
	if p.token, err = cfg.Home.EnsureOwnerToken(); err != nil {
		return err
	}
	var copied bool
	if p.db.Mark, copied, err = cfg.Home.NoticeCopy(p.ctx, store); err != nil {
		return err
	}
	if copied {
		cfg.Logger.Warn("the database is not the one that this home last used, and is treated as a restore")
	}
	if wasMember && !cfg.Home.Has(home.KeyFile) {
		return cfg.Home.ErrUnfitMember(home.KeyFile + " is missing; any other member has the same file")
	}
	warnOfLostKey(cfg, store)
	return nil
}

// start takes up the part that the home records.
func (p *process) start() error {
	if p.cfg.Home.IsMember() {
		return p.startMember()
	}
	store, err := p.db.StoreFor(p.ctx, nil, p.cfg.Features)
	if err != nil {
		return err
	}
	h, err := p.startHub(p.ctx, store, nil)
	if err == nil {
		p.lone.Store(h)
	}
	return err
}

func (p *process) stop() (err error) {
	p.fail(nil)
	p.changing.Lock()
	defer p.changing.Unlock()
	if h := p.lone.Load(); h != nil {
		h.close()
	}
	if m := p.member.Load(); m != nil {
		m.Retire()
		err = m.Close()
	}
	p.background.Wait()
	return err
}

func (p *process) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	r = ping.AsWrite(r)
	for {
		if h := p.lone.Load(); h != nil && h.TryServe(w, r) {
			return
		}
		if m := p.member.Load(); m != nil {
			p.serveAsMember(m, w, r)
			return
		}
		select {
		case <-time.After(10 * time.Millisecond):
		case <-r.Context().Done():
			return
		case <-p.ctx.Done():
			cluster.Refuse(w, errStopping())
			return
		}
	}
}

func errStopping() error {
	return proto.Errorf(proto.CodeUnavailable, "the daemon is stopping").NotTaken()
}

// warnOfLostKey logs a warning if a federated daemon has no key file and is about to get a new key.
// That is most likely after a restore.
func warnOfLostKey(cfg *Config, store *fold.Store) {
	if cfg.Home.Has(home.KeyFile) {
		return
	}
	// The error is ignored, because a store that cannot be read fails the start a moment later.
	_ = store.View(func(v *fold.View) error {
		for binding := range v.Bindings() {
			if binding.Role != proto.RoleLocal {
				const message = "making a new key, which no peer knows; " +
					"if you have the old one, put it back and restart"
				cfg.Logger.Warn(message, "file", cfg.Home.Path(home.KeyFile))
				break
			}
		}
		return nil
	})
}
