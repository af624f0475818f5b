# Building and testing need only Go. The other targets are for those who change kernels.
NVRTC ?= libnvrtc.so.12
GLSLC ?= glslc

.PHONY: reel test shaders generate lint

reel:
	CGO_ENABLED=0 go build -o reel ./cmd/reel

test:
	go test ./...

# Needs NVRTC 12.9 and shaderc 2026 or later, and no GPU.
shaders:
	cd shaders && go run ./internal/build -nvrtc $(NVRTC) -glslc $(GLSLC)

# The CPU kernels' assembly.
generate:
	go generate ./...

lint:
	test -z "$$(gofmt -l . | tee /dev/stderr)"
	go vet ./...
	golangci-lint run
	ruff check .
	ruff format --check .
	mypy tools
