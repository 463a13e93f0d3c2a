version: "2"

linters:
  default: standard
  enable: [bodyclose, depguard, errorlint, gocritic, gosec, lll, nolintlint, revive, unconvert]
  settings:
    depguard:
      # Imports point one way. Each layer lists the packages of this module that it may use.
      rules:
        schedule:
          list-mode: lax
          files: ["**/cron/schedule/*.go", "!$test"]
          deny: [{pkg: github.com/katacron/katacron, desc: imports point one way}]
        proto:
          list-mode: lax
          files: ["**/proto/*.go", "!$test"]
          allow:
            - github.com/katacron/katacron/cron/schedule$
          deny: [{pkg: github.com/katacron/katacron, desc: imports point one way}]
        client:
          list-mode: lax
          files: ["**/proto/client/*.go", "!$test"]
          allow:
            - github.com/katacron/katacron/proto$
          deny: [{pkg: github.com/katacron/katacron, desc: imports point one way}]
        leaves:
          list-mode: lax
          files:
            - "**/internal/durable/*.go"
            - "**/internal/instant/*.go"
            - "**/internal/jsondiff/*.go"
            - "**/internal/textio/*.go"
            - "**/internal/testkit/*.go"
            - "!$test"
          allow:
            - github.com/katacron/katacron/proto$
          deny: [{pkg: github.com/katacron/katacron, desc: imports point one way}]
        eventlog:
          list-mode: lax
          files: ["**/eventlog/**.go", "!$test"]
          allow:
            - github.com/katacron/katacron/proto$
            - github.com/katacron/katacron/eventlog/internal/
            - github.com/katacron/katacron/internal/durable$
          deny: [{pkg: github.com/katacron/katacron, desc: imports point one way}]
        table:
          list-mode: lax
          files: ["**/internal/table/*.go", "!$test"]
          allow:
            - github.com/katacron/katacron/proto$
            - github.com/katacron/katacron/eventlog$
          deny: [{pkg: github.com/katacron/katacron, desc: imports point one way}]
        fold:
          list-mode: lax
          files: ["**/fold/*.go", "!$test"]
          allow:
            - github.com/katacron/katacron/proto$
            - github.com/katacron/katacron/eventlog$
            - github.com/katacron/katacron/internal/instant$
            - github.com/katacron/katacron/internal/table$
          deny: [{pkg: github.com/katacron/katacron, desc: imports point one way}]
        agenda:
          list-mode: lax
          files: ["**/internal/agenda/*.go", "!$test"]
          allow:
            - github.com/katacron/katacron/proto$
            - github.com/katacron/katacron/fold$
          deny: [{pkg: github.com/katacron/katacron, desc: imports point one way}]
        commands:
          list-mode: lax
          files: ["**/cron/*.go", "**/internal/tracker/*.go", "!$test"]
          allow:
            - github.com/katacron/katacron/proto$
            - github.com/katacron/katacron/cron/schedule$
            - github.com/katacron/katacron/fold$
            - github.com/katacron/katacron/internal/agenda$
            - github.com/katacron/katacron/internal/instant$
            - github.com/katacron/katacron/internal/jsondiff$
            - github.com/katacron/katacron/internal/textio$
          deny: [{pkg: github.com/katacron/katacron, desc: imports point one way}]
        ledger:
          list-mode: lax
          files: ["**/internal/dispatch/ledger/*.go", "!$test"]
          allow:
            - github.com/katacron/katacron/proto$
            - github.com/katacron/katacron/cron/schedule$
            - github.com/katacron/katacron/eventlog$
            - github.com/katacron/katacron/internal/instant$
            - github.com/katacron/katacron/internal/table$
          deny: [{pkg: github.com/katacron/katacron, desc: imports point one way}]
        dispatch:
          list-mode: lax
          files: ["**/internal/dispatch/*.go", "!$test"]
          allow:
            - github.com/katacron/katacron/proto$
            - github.com/katacron/katacron/cron/schedule$
            - github.com/katacron/katacron/fold$
            - github.com/katacron/katacron/cron$
            - github.com/katacron/katacron/internal/agenda$
            - github.com/katacron/katacron/internal/dispatch/
            - github.com/katacron/katacron/internal/instant$
            - github.com/katacron/katacron/internal/table$
            - github.com/katacron/katacron/internal/tracker$
          deny: [{pkg: github.com/katacron/katacron, desc: imports point one way}]
        output:
          list-mode: lax
          files: ["**/internal/output/**.go", "!$test"]
          allow:
            - github.com/katacron/katacron/proto$
            - github.com/katacron/katacron/eventlog$
            - github.com/katacron/katacron/fold$
            - github.com/katacron/katacron/internal/agenda$
            - github.com/katacron/katacron/internal/dispatch$
            - github.com/katacron/katacron/internal/output/
            - github.com/katacron/katacron/internal/table$
          deny: [{pkg: github.com/katacron/katacron, desc: imports point one way}]
        alert:
          list-mode: lax
          files: ["**/internal/alert/**.go", "!$test"]
          allow:
            - github.com/katacron/katacron/proto$
            - github.com/katacron/katacron/cron/schedule$
            - github.com/katacron/katacron/eventlog$
            - github.com/katacron/katacron/fold$
            - github.com/katacron/katacron/cron$
            - github.com/katacron/katacron/internal/agenda$
            - github.com/katacron/katacron/internal/alert
            - github.com/katacron/katacron/internal/dispatch$
            - github.com/katacron/katacron/internal/instant$
            - github.com/katacron/katacron/internal/table$
            - github.com/katacron/katacron/internal/textio$
            - github.com/katacron/katacron/internal/tracker$
          deny: [{pkg: github.com/katacron/katacron, desc: imports point one way}]
        place:
          list-mode: lax
          files: ["**/backup/place/**.go", "!$test"]
          allow:
            - github.com/katacron/katacron/proto$
            - github.com/katacron/katacron/internal/durable$
          deny: [{pkg: github.com/katacron/katacron, desc: imports point one way}]
        replication:
          list-mode: lax
          files: ["**/federation/*.go", "**/backup/*.go", "!$test"]
          allow:
            - github.com/katacron/katacron/proto$
            - github.com/katacron/katacron/cron/schedule$
            - github.com/katacron/katacron/eventlog$
            - github.com/katacron/katacron/fold$
            - github.com/katacron/katacron/backup/place$
            - github.com/katacron/katacron/internal/agenda$
            - github.com/katacron/katacron/internal/dispatch$
            - github.com/katacron/katacron/internal/durable$
            - github.com/katacron/katacron/internal/instant$
            - github.com/katacron/katacron/internal/table$
          deny: [{pkg: github.com/katacron/katacron, desc: imports point one way}]
        jobfile:
          list-mode: lax
          files: ["**/internal/jobfile/**.go", "!$test"]
          allow:
            - github.com/katacron/katacron/proto$
            - github.com/katacron/katacron/cron/schedule$
            - github.com/katacron/katacron/internal/jsondiff$
            - github.com/katacron/katacron/internal/textio$
          deny: [{pkg: github.com/katacron/katacron, desc: imports point one way}]
        clients:
          list-mode: lax
          files: ["**/internal/jobclient/*.go", "**/internal/mcp/*.go", "!$test"]
          allow:
            - github.com/katacron/katacron/proto
            - github.com/katacron/katacron/cron/schedule$
            - github.com/katacron/katacron/internal/jobclient$
            - github.com/katacron/katacron/internal/jobfile$
            - github.com/katacron/katacron/internal/textio$
          deny: [{pkg: github.com/katacron/katacron, desc: a client reaches a daemon through its API alone}]
        runner:
          list-mode: lax
          files: ["**/internal/runner/**.go", "!$test"]
          allow:
            - github.com/katacron/katacron/proto
            - github.com/katacron/katacron/cron/schedule$
            - github.com/katacron/katacron/eventlog$
            - github.com/katacron/katacron/internal/dispatch/jobfilter$
            - github.com/katacron/katacron/internal/dispatch/ledger$
            - github.com/katacron/katacron/internal/output/worklist$
            - github.com/katacron/katacron/internal/runner/
            - github.com/katacron/katacron/internal/durable$
            - github.com/katacron/katacron/internal/instant$
            - github.com/katacron/katacron/internal/jsondiff$
            - github.com/katacron/katacron/internal/table$
            - github.com/katacron/katacron/internal/textio$
          deny: [{pkg: github.com/katacron/katacron, desc: a runner reaches a daemon through its API alone}]
        daemon:
          list-mode: lax
          files: ["**/internal/daemon/**.go", "!$test"]
          deny:
            - {pkg: github.com/katacron/katacron/internal/cli, desc: imports point one way}
            - {pkg: github.com/katacron/katacron/proto/client, desc: the daemon never calls itself over HTTP}
    lll:
      line-length: 120
      tab-width: 4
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
