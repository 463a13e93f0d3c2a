version: "2"

linters:
  default: standard
  enable: [bodyclose, depguard, errorlint, gocritic, gosec, nolintlint, revive, unconvert]
  settings:
    depguard:
      # Imports point one way. Each layer lists the packages of this module that it may use.
      rules:
        proto:
          list-mode: lax
          files: ["**/proto/*.go", "!$test"]
          allow:
            - github.com/katacron/katacron/cron/schedule$
          deny: [{pkg: github.com/katacron/katacron, desc: imports point one way}]
        schedule:
          list-mode: lax
          files: ["**/cron/schedule/*.go", "!$test"]
          deny: [{pkg: github.com/katacron/katacron, desc: imports point one way}]
        client:
          list-mode: lax
          files: ["**/proto/client/*.go", "!$test"]
          allow:
            - github.com/katacron/katacron/proto$
          deny: [{pkg: github.com/katacron/katacron, desc: imports point one way}]
        eventlog:
          list-mode: lax
          files: ["**/eventlog/*.go", "!$test"]
          allow:
            - github.com/katacron/katacron/internal/durable$
            - github.com/katacron/katacron/proto$
          deny: [{pkg: github.com/katacron/katacron, desc: imports point one way}]
        fold:
          list-mode: lax
          files: ["**/fold/*.go", "!$test"]
          allow:
            - github.com/katacron/katacron/proto$
            - github.com/katacron/katacron/eventlog$
          deny: [{pkg: github.com/katacron/katacron, desc: imports point one way}]
        commands:
          list-mode: lax
          files: ["**/cron/*.go", "**/internal/tracker/*.go", "**/internal/auth/*.go", "**/internal/agenda/*.go", "!$test"]
          allow:
            - github.com/katacron/katacron/proto$
            - github.com/katacron/katacron/cron/schedule$
            - github.com/katacron/katacron/fold$
            - github.com/katacron/katacron/internal/agenda$
            - github.com/katacron/katacron/internal/jsondiff$
          deny: [{pkg: github.com/katacron/katacron, desc: imports point one way}]
        replication:
          list-mode: lax
          files: ["**/federation/*.go", "**/backup/*.go", "!$test"]
          allow:
            - github.com/katacron/katacron/internal/claims$
            - github.com/katacron/katacron/proto$
            - github.com/katacron/katacron/eventlog$
            - github.com/katacron/katacron/fold$
          deny: [{pkg: github.com/katacron/katacron, desc: imports point one way}]
        runner:
          list-mode: lax
          files: ["**/internal/runner/**.go", "**/internal/ledger/*.go", "!$test"]
          allow:
            - github.com/katacron/katacron/proto
            - github.com/katacron/katacron/cron/schedule$
            - github.com/katacron/katacron/eventlog$
            - github.com/katacron/katacron/internal/durable$
            - github.com/katacron/katacron/internal/instant$
            - github.com/katacron/katacron/internal/jsondiff$
            - github.com/katacron/katacron/internal/ledger$
            - github.com/katacron/katacron/internal/textio$
            - github.com/katacron/katacron/internal/runner/
          deny: [{pkg: github.com/katacron/katacron, desc: a runner reaches a daemon through its API alone}]
        api:
          list-mode: lax
          files: ["**/internal/api/*.go", "!$test"]
          allow:
            - github.com/katacron/katacron/proto$
            - github.com/katacron/katacron/fold$
            - github.com/katacron/katacron/cron$
            - github.com/katacron/katacron/internal/tracker$
            - github.com/katacron/katacron/internal/auth$
            - github.com/katacron/katacron/internal/durable$
            - github.com/katacron/katacron/internal/httplimit$
            - github.com/katacron/katacron/internal/monitor$
            - github.com/katacron/katacron/internal/claims$
            - github.com/katacron/katacron/federation$
            - github.com/katacron/katacron/backup$
          deny: [{pkg: github.com/katacron/katacron, desc: imports point one way}]
    gosec:
      excludes:
        - G104 # errcheck has it
        - G115 # conversions between int64 and uint64 are the key encoding
        - G304 # opening the files that a user names is the CLI's job
        - G703 # the same
  exclusions:
    presets: [std-error-handling]
    rules:
      - path: _test\.go
        linters: [gosec]

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
