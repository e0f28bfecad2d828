version: "2"

run:
  build-tags: [e2e]
  timeout: 10m

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - durationcheck
    - errorlint
    - misspell
    - nilerr
    - revive
    - rowserrcheck
    - sloglint
    - testifylint
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    testifylint:
      # Tests go on after a failed assertion on an error, to show all that is wrong.
      disable: [require-error]
  exclusions:
    presets: [std-error-handling]
    rules:
      # Test helpers take t first.
      - path: _test\.go
        linters: [revive]
        text: context-as-argument

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/pawl/pawl]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
