version: "2"
linters:
  enable: [bodyclose, depguard, errorlint, exhaustive, gocritic, misspell, nilerr, nilnil, revive, unconvert, unparam]
  settings:
    exhaustive:
      default-signifies-exhaustive: true
    depguard:
      rules:
        cores:
          files: ["**/protocol/*.go", "**/phases/*.go", "**/internal/node/*.go", "!$test"]
          list-mode: lax
          allow: [github.com/ssmd/ssmd/internal/node, github.com/ssmd/ssmd/internal/fault, github.com/ssmd/ssmd/internal/lazy, github.com/ssmd/ssmd/internal/queue]
          deny:
            - {pkg: github.com/ssmd/ssmd, desc: the cores import nothing of ours that does I/O}
            - {pkg: net, desc: the cores do no I/O}
            - {pkg: os, desc: the cores do no I/O}
        fault:
          files: ["**/internal/fault/*.go"]
          deny:
            - {pkg: github.com/ssmd/ssmd, desc: fault imports nothing of ours}
        session:
          files: ["**/session/**/*.go", "**/session/*.go", "!**/memory/*.go", "!$test"]
          list-mode: lax
          allow: [github.com/ssmd/ssmd/internal/fault, github.com/ssmd/ssmd/internal/endpoint, github.com/ssmd/ssmd/internal/lazy, github.com/ssmd/ssmd/internal/retry, github.com/ssmd/ssmd/internal/node, github.com/ssmd/ssmd/internal/queue, github.com/ssmd/ssmd/internal/system]
          deny:
            - {pkg: github.com/ssmd/ssmd/internal, desc: "session imports only the cores, fault, endpoint, lazy, node, nodeid, queue, retry and system"}
            - {pkg: github.com/ssmd/ssmd/proto/, desc: "session imports only the cores, fault, endpoint, lazy, node, nodeid, queue, retry and system"}
            - {pkg: github.com/ssmd/ssmd/session/internal/connector/memory, desc: it is for tests}
        pool:
          files: ["**/session/**/*.go", "**/session/*.go", "!**/connector/ssm/*.go", "!$test"]
          deny:
            - {pkg: github.com/gorilla/websocket, desc: only a connector dials}
            - {pkg: github.com/aws/aws-sdk-go-v2/service, desc: only a connector calls AWS}
            - {pkg: github.com/aws/smithy-go, desc: only a connector calls AWS}
        scheduler:
          files: ["**/scheduler/*.go", "!$test"]
          deny:
            - {pkg: github.com, desc: the scheduler is a function of its state and the time}
            - {pkg: sync, desc: the scheduler is a function of its state and the time}
        api:
          files: ["**/api/*.go", "!$test"]
          deny:
            - {pkg: github.com/ssmd/ssmd/protocol, desc: api goes through the broker}
            - {pkg: github.com/ssmd/ssmd/internal/front, desc: api runs in the daemon}
        front:
          files: ["**/internal/front/**/*.go", "!$test"]
          deny:
            - {pkg: github.com/ssmd/ssmd/internal/daemon, desc: front works through client alone}
            - {pkg: github.com/ssmd/ssmd/internal/cli, desc: front works through client alone}
            - {pkg: github.com/ssmd/ssmd/session, desc: front works through client alone}
            - {pkg: github.com/ssmd/ssmd/api, desc: front works through client alone}
        daemon:
          files: ["**/internal/daemon/**/*.go", "**/internal/daemon/*.go", "!$test"]
          deny:
            - {pkg: github.com/ssmd/ssmd/internal/front, desc: front and daemon never import each other}
            - {pkg: github.com/ssmd/ssmd/internal/cli, desc: the command line is on top}
            - {pkg: github.com/ssmd/ssmd/client, desc: the daemon is no client}
        client:
          files: ["**/client/*.go", "**/internal/copy/**/*.go", "**/internal/copy/*.go", "!$test"]
          deny:
            - {pkg: github.com/aws, desc: the client needs no AWS SDK}
            - {pkg: github.com/ssmd/ssmd/session, desc: the client speaks only gRPC}
            - {pkg: github.com/ssmd/ssmd/api, desc: the client speaks only gRPC}
            - {pkg: github.com/ssmd/ssmd/internal/daemon, desc: the client speaks only gRPC}
            - {pkg: github.com/ssmd/ssmd/internal/front, desc: front is built on the client}
        plugin:
          files: ["!$test"]
          list-mode: lax
          allow: [github.com/aws/session-manager-plugin/src/config, github.com/aws/session-manager-plugin/src/service]
          deny:
            - {pkg: github.com/aws/session-manager-plugin, desc: its other packages are only the tests' oracle}
  exclusions:
    presets: [std-error-handling]
    rules:
      - {linters: [revive], path: internal/, text: should have comment} # one that only repeats a name is not wanted
      - {linters: [errcheck], path: (_test|helpers/.*)\.go, source: '^\s*Failure\(t, '} # that call is the check
      - {linters: [revive, staticcheck], path: _test\.go, source: '\. ".*/testbed/helpers"'}
      - {linters: [revive], path: testbed/(helpers|fake)/, text: '^(exported|unexported-return):'} # as in a test file
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
formatters:
  enable: [gofmt]
