version: "2"
linters:
  enable: [bodyclose, depguard, errorlint, exhaustive, gocritic, misspell, nilerr, nilnil, revive, unconvert, unparam]
  settings:
    exhaustive:
      default-signifies-exhaustive: true
    depguard:
      rules:
        cores:
          files: ["**/protocol/*.go", "**/phases/*.go", "!$test"]
          deny:
            - {pkg: github.com/ssmd/ssmd, desc: the cores import nothing of ours}
            - {pkg: net, desc: the cores do no I/O}
            - {pkg: os, desc: the cores do no I/O}
        session:
          files: ["**/session/*.go", "!$test"]
          deny:
            - {pkg: github.com/ssmd/ssmd/internal, desc: session imports only protocol and phases}
            - {pkg: github.com/ssmd/ssmd/proto/, desc: session imports only protocol and phases}
        api:
          files: ["**/api/*.go", "!$test"]
          deny:
            - {pkg: github.com/ssmd/ssmd/phases, desc: api goes through session}
            - {pkg: github.com/ssmd/ssmd/protocol, desc: api goes through session}
        client:
          files: ["**/client/*.go", "!$test"]
          deny:
            - {pkg: github.com/aws, desc: the client needs no AWS SDK}
            - {pkg: github.com/ssmd/ssmd/session, desc: the client speaks only gRPC}
            - {pkg: github.com/ssmd/ssmd/api, desc: the client speaks only gRPC}
        plugin:
          files: ["!$test"]
          list-mode: lax
          allow: [github.com/aws/session-manager-plugin/src/config, github.com/aws/session-manager-plugin/src/service]
          deny:
            - {pkg: github.com/aws/session-manager-plugin, desc: its other packages are only the tests' oracle}
  exclusions:
    presets: [std-error-handling]
    rules:
      - {linters: [errcheck], path: _test\.go, source: '^\s*failure\(t, '} # that call is the check
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
formatters:
  enable: [gofmt]
