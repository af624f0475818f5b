# Building and testing need only Go. The other targets are for those who change kernels.
NVRTC ?= libnvrtc.so.12
GLSLC ?= glslc

.PHONY: dist reel lib test shaders spills generate lint

# The tag nodynamic builds in an AVIF decoder, which without it would load the system's libavif.
reel:
	CGO_ENABLED=0 go build -tags nodynamic -o reel ./cmd/reel

# The C library and its header, in $(BUILD). Needs a C compiler.
BUILD ?= build
LIBREEL = $(or $(LIBREEL_$(shell go env GOOS)),libreel.so)
LIBREEL_darwin = libreel.dylib
LIBREEL_windows = reel.dll
lib:
	CGO_ENABLED=1 go build -tags libreel,nodynamic -buildmode=c-shared -o "$(BUILD)/$(LIBREEL)" ./cmd/libreel
	rm "$(BUILD)/$(basename $(LIBREEL)).h"
	cp cmd/libreel/reel.h "$(BUILD)"

test:
	go test ./...

# An archive for each system in build/dist, and their checksums. It needs tar, zip and sha256sum.
SYSTEMS ?= linux-amd64 linux-arm64 windows-amd64 darwin-amd64 darwin-arm64
dist:
	rm -rf build/dist
	set -e; for system in $(SYSTEMS); do \
		folder=build/dist/reel-$$system; mkdir -p $$folder; \
		CGO_ENABLED=0 GOOS=$${system%-*} GOARCH=$${system#*-} go build -tags nodynamic -trimpath -ldflags='-s -w' -o $$folder/ ./cmd/reel; \
		cp -R README.md CHANGELOG.md LICENSE docs $$folder; cp assets/vocabularies/README.md $$folder/VOCABULARIES.md; \
		(cd build/dist; case $$system in windows*) zip -qr reel-$$system.zip reel-$$system;; *) tar czf reel-$$system.tar.gz reel-$$system;; esac); \
		rm -r $$folder; \
	done
	cd build/dist && sha256sum reel-* >SHA256SUMS

# Needs NVRTC 12.9, shaderc 2026 or later with spirv-opt, and zstd, and no GPU.
shaders:
	cd shaders && go run ./internal/build -nvrtc $(NVRTC) -glslc $(GLSLC)

# Fails if a Vulkan kernel spills under Mesa's compilers for Intel and AMD GPUs. Needs Debian, and no GPU.
spills:
	tools/spills.sh $(CHIPS)

# The CPU kernels' assembly, and the Python package's keywords.
generate:
	go generate ./...

# Needs golangci-lint, ruff, mypy and TypeScript's tsc. .ci/run has their versions.
lint:
	! gofmt -l . | grep .
	go vet ./...
	golangci-lint run
	golangci-lint run --build-tags libreel ./cmd/libreel/...
	tsc -p tools/page
	ruff check .
	ruff format --check .
	mypy tools examples/python
	go generate ./cmd/libreel/internal/pyoptions
	cd python && mypy .
