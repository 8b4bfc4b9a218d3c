GOLANGCI_LINT_VERSION := 2.15.0
NFPM_VERSION := 2.48.0

# Without a tag, versions sort by the number of commits.
VERSION ?= $(shell git describe --tags --exact-match 2>/dev/null | sed 's/^v//' | grep . || echo 0.0.$$(git rev-list --count HEAD 2>/dev/null || echo 0))
PLATFORMS ?= linux/amd64 linux/arm64 linux/arm darwin/amd64 darwin/arm64 windows/amd64
BINARY ?= bin/swarmplace
DIST ?= dist
PREFIX ?= /usr/local
IMAGE ?= swarmplace:$(VERSION)
CERTIFICATES ?= /etc/ssl/certs/ca-certificates.crt

# Everything but the race detector builds without cgo: the binary is static, and
# the linter, the lab and the build share one set of compiled packages.
export CGO_ENABLED := 0

LABCTL := go run ./compose/lab/cmd/labctl

.PHONY: build install uninstall package image docs lint test test-unit test-packages test-coordinator test-compat test-lab test-vm test-arm qemu-user postgresql chaos fuzz bench lab-up lab-down demo
.NOTPARALLEL:

build:
	go build -ldflags '-s -w -X main.release=$(VERSION)' -o '$(BINARY)' ./cmd/swarmplace

root := $(DESTDIR)$(PREFIX)
completions := bash:bash-completion/completions/swarmplace zsh:zsh/site-functions/_swarmplace fish:fish/vendor_completions.d/swarmplace.fish

# It builds only where Go is at hand, which under sudo it often is not.
install: $(if $(shell command -v go),build)
	install -D bin/swarmplace '$(root)/bin/swarmplace'
	install -d '$(root)/libexec/docker/cli-plugins' '$(root)/share/man/man1' '$(root)/lib/systemd/system' '$(DESTDIR)/etc/swarmplace'
	ln -sf ../../../bin/swarmplace '$(root)/libexec/docker/cli-plugins/docker-place'
	sed 's|/usr/bin/swarmplace|$(PREFIX)/bin/swarmplace|' packaging/swarmplace.service >'$(root)/lib/systemd/system/swarmplace.service'
	[ -e '$(DESTDIR)/etc/swarmplace/config.yml' ] || install -m 644 packaging/config.yml '$(DESTDIR)/etc/swarmplace'
	install -D -m 644 -t '$(root)/share/swarmplace' packaging/alerts.yml packaging/agent-stack.yml packaging/traffic.conf
	bin/swarmplace man '$(root)/share/man/man1'
	set -e; for pair in $(completions); do \
		bin/swarmplace completion $${pair%:*} | install -D -m 644 /dev/stdin '$(root)'/share/$${pair#*:}; done

uninstall:
	cd '$(root)' && rm -rf bin/swarmplace libexec/docker/cli-plugins/docker-place lib/systemd/system/swarmplace.service \
		share/swarmplace share/man/man1/swarmplace*.1 $(foreach pair,$(completions),share/$(lastword $(subst :, ,$(pair))))

package:
	@go version -m bin/nfpm 2>/dev/null | grep -qF 'v$(NFPM_VERSION)' || \
		GOBIN='$(CURDIR)/bin' go install github.com/goreleaser/nfpm/v2/cmd/nfpm@v$(NFPM_VERSION)
	packaging/build '$(VERSION)' '$(DIST)' $(PLATFORMS)

image:
	GOOS=linux $(MAKE) build BINARY=bin/image/swarmplace
	install -m 644 '$(CERTIFICATES)' bin/image/ca-certificates.crt
	cp packaging/Dockerfile bin/image
	docker build -t '$(IMAGE)' bin/image

docs:
	go test -count=1 -run TestTheCommandReferenceIsCurrent ./cmd/swarmplace -write-reference

lint:
	@bin/golangci-lint version 2>/dev/null | grep -qF '$(GOLANGCI_LINT_VERSION) ' || { \
		echo 'Installing golangci-lint $(GOLANGCI_LINT_VERSION) into bin/'; \
		GOBIN='$(CURDIR)/bin' go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(GOLANGCI_LINT_VERSION); }
	go vet ./...
	bin/golangci-lint run ./...

# The lab mostly waits, so the linter and the coordinator's tests run beside it, on the time that is left over.
# Those tests are on virtual time, which a busy machine does not disturb.
test: test-packages test-compat
	nice -n 19 $(MAKE) lint test-coordinator & $(MAKE) test-lab; lab=$$?; wait $$! && exit $$lab

# These repeat what other tests do, many times over or through a long wait, and take five times as long under the race detector.
exhaustive := RandomOperationsAndFaults|RandomStacks|ADeathAfterAnyWrite|AGateThatCannotBeOpened|ALoneStartFirstReplicaWithASlot|ADrainKeepsTheZones
exhaustive := $(exhaustive)|NodesAgreeWithSwarmKit|SwarmModelAgrees|KuPSONears|AutoFindsAFit|NoStrategyBreaks|PackKeepsThePriorities
exhaustive := $(exhaustive)|TightClusters|RebalancingComesToRest|MakeRoomFindsTheLeast
exhaustive := $(exhaustive)|AnUpdateIsOneWrite|AFailedMoveLeaves|AMoveRestartsOneTask|AnUnhealthyServer|AJobsTasksTakeTurns|AnUpdateThatCanHang|AnUpdateEndsThough|FilesPastALimit
exhaustive := $(exhaustive)|Autoscaling(Leaves|Allows|Uses|Takes|Goes|Makes)|IsNotGivenBack

# This tests the packages $(1), of which $(2) have exhaustive tests.
# The race detector needs a C compiler. CI must have one; elsewhere the tests run without.
define unit_tests
	@if [ -n "$$CI" ] || command -v "$$(go env CC)" >/dev/null; then \
		go test -p 1 -run '$(exhaustive)' $(2) & \
		CGO_ENABLED=1 GORACE=atexit_sleep_ms=0 go test -race -timeout 25m -skip '$(exhaustive)' $(1); \
		race=$$?; wait $$! && exit $$race; \
	else \
		echo 'WARNING: no C compiler, so the unit tests run WITHOUT the race detector.'; \
		go test $(1); \
	fi
endef

test-unit: test-packages test-coordinator
test-packages test-coordinator: export GOGC := 400

test-packages:
	$(call unit_tests,$$(go list ./... | grep -v -e /e2e -e '/coordinator$$'),./compose ./placement ./sim)

test-coordinator:
	$(call unit_tests,./coordinator,./coordinator)

# test-unit runs these too, but for the check of Go names, which is slow under the race detector.
test-compat:
	go test -count=1 -run '^TestCompat' $(sort $(dir $(shell grep -rl --include='*_test.go' '^func TestCompat' .)))

test-lab:
	go test -v -count=1 -timeout 25m ./e2e

# The guests see bin/vm at /mnt.
test-vm:
	rm -rf bin/vm
	$(MAKE) package PLATFORMS=linux/amd64 DIST=bin/vm
	GOARCH=amd64 go build -o bin/vm/bin/ ./compose/lab/cmd/...
	install -D -m 644 -t bin/vm/source/compose/lab compose/lab/*.yml
	image=$$(e2e/vm/prepare) && SWARMPLACE_VM_IMAGE=$$image SWARMPLACE_VM_FILES='$(CURDIR)/bin/vm' \
		go test -v -count=1 -timeout 1h -run '$(RUN)' ./e2e/vm

qemu-user:
	command -v qemu-arm >/dev/null || { apt-get update -q && apt-get install -qy --no-install-recommends qemu-user; }

test-arm: qemu-user
	CI=true SWARMPLACE_LAB_TESTS=all go test -v -count=1 -timeout 30m -run TestTheARMPackages ./e2e

# The tests take only its programs, so the package is told to make no server.
no_server := /etc/postgresql-common/createcluster.d/swarmplace-tests.conf
postgresql:
	ls /usr/lib/postgresql/*/bin/pgbench >/dev/null 2>&1 || { apt-get update -q && \
		echo 'create_main_cluster = false' | install -D -m 644 /dev/stdin $(no_server) && \
		apt-get install -qy --no-install-recommends postgresql && rm $(no_server); }

chaos: qemu-user postgresql
	SWARMPLACE_SEQUENCES=500 SWARMPLACE_STACKS=2000 go test -v -count=1 -timeout 1h -run 'TestRandom(Operations|Stacks)' ./coordinator
	SWARMPLACE_LAB_TESTS=all go test -v -count=1 -timeout 3h ./e2e

FUZZTIME ?= 30s
fuzz:
	@set -e; grep -ro --include='*_test.go' '^func Fuzz[A-Za-z]*' . | while IFS=': ' read -r file _ name; do \
		echo "$$file $$name"; go test "$${file%/*}" -run '^$$' -fuzz "^$$name$$" -fuzztime $(FUZZTIME); done

bench: postgresql
	go test -p 1 -run '^$$' -bench . -timeout 3h ./...

lab-up:
	$(LABCTL) up

lab-down:
	$(LABCTL) down

demo:
	$(LABCTL) demo
