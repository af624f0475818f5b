version: "2"
run:
  tests: true
linters:
  default: standard
  enable: [errorlint, misspell, nilerr, unconvert]
  exclusions:
    rules:
      - {path: example_test\.go, linters: [errcheck], source: defer} # examples stay short
  settings:
    misspell:
      mode: restricted
      ignore-rules: [serialization] # in a name of CUDA's
    staticcheck:
      checks: [all, -ST1003] # the quantised types keep GGUF's spelling
