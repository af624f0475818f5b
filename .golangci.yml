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
      locale: US
      ignore-rules: [catalogue] # the name of a file and of a package
    staticcheck:
      checks: [all, -ST1003] # the quantized types keep GGUF's spelling
