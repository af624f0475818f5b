version: "2"
run:
  tests: true
linters:
  default: standard
  enable: [errorlint, misspell, nilerr, unconvert, unparam, wastedassign]
  settings:
    misspell:
      locale: UK
      mode: restricted
    staticcheck:
      checks: [all, -ST1003] # the quantised types keep GGUF's spelling
