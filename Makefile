# Each target installs what it lacks, on Debian or Ubuntu, as root or through sudo.

TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
# Builds inside the tests and the demo need the caller's way to the package mirrors.
KEPT := CI,SSL_CERT_FILE,SEALRUN_CA_BUNDLE,SEALRUN_APT_MIRROR,SEALRUN_ALLOW_PRIVATE,PIP_INDEX_URL,http_proxy,https_proxy,no_proxy,NODE_EXTRA_CA_CERTS,PIP_CERT,npm_config_registry,SEALRUN_KEEP_TRAJECTORIES,SEALRUN_KEEP_JOBS
AS_ROOT := $(if $(SUDO),sudo --preserve-env=$(KEPT))
RUNNER := $(if $(SUDO),--config 'target."cfg(unix)".runner="$(AS_ROOT)"')
FILES = git ls-files --cached --others --exclude-standard
# awk stops at a link to a folder, and would leave the rest of a list unread.
PLAIN_FILES = xargs -d '\n' sh -c 'find "$$@" -maxdepth 0 -type f' sh

.PHONY: demo demo-cluster demo-preview test-preview test-cluster test test-audit test-agents test-atif lint bench test-cgroup2
.PHONY: test-docker test-harbor deb test-install check-portable generated
.PHONY: test-kubernetes test-kubernetes-scale

# Some machines, such as Ubuntu 24.04 as it comes, give an ordinary user no namespaces. The demo then uses root.
demo:
	@scripts/install-packages run
	cargo build --locked --package sealrun
	@set -e; \
	demo="$(TARGET)/demo-$$(id -un)"; root=; \
	if [ -n "$(SUDO)" ] && ! unshare --map-root-user --map-auto --mount true 2> /dev/null; then \
	  echo "This account has no user namespace with a range of ids, so the demo runs through sudo."; \
	  demo="$(TARGET)/demo-root"; root="$(AS_ROOT)"; \
	fi; \
	sealrun() { printf '\n$$ sealrun %s\n' "$$*"; $$root env SEALRUN_HOME="$$demo/home" "$(TARGET)/debug/sealrun" "$$@"; }; \
	$$root rm -rf "$$demo/runs"; \
	sealrun image bootstrap; \
	sealrun audit examples/word-count --out "$$demo/runs/word-count"; \
	status=0; sealrun audit examples/flawed-report --out "$$demo/runs/flawed-report" || status=$$?; \
	[ $$status = 1 ] || { echo "error: the flawed example's audit should exit with 1, not $$status" >&2; exit 1; }; \
	printf '\nAs expected, word-count is clean and flawed-report is flawed.\n'

# Kubernetes itself comes from PATH, or through micromamba. The cluster is removed however the demo ends.
demo-cluster:
	@scripts/install-packages cluster
	cargo build --locked --package sealrun
	@set -e; \
	demo="$(TARGET)/demo-root"; \
	sealrun() { \
	  printf '\n$$ sealrun %s\n' "$$*"; \
	  $(AS_ROOT) env PATH="$$PATH" SEALRUN_HOME="$$demo/home" SEALRUN_ENV=demo "$(TARGET)/debug/sealrun" "$$@"; \
	}; \
	$(AS_ROOT) rm -rf "$$demo/runs/cluster"; \
	trap 'sealrun env nuke' EXIT; trap 'exit 130' INT TERM; \
	sealrun env up local --handle demo; \
	sealrun env verify; \
	sealrun env ladder; \
	sealrun audit examples/k8s-bad-rollout -n 2 --out "$$demo/runs/cluster"

# Real trials of examples/preview: its solutions against its three graders, or the longer checks of PARTS (default: all).
demo-preview test-preview:
	@scripts/install-packages cluster
	cargo build --locked --package sealrun
	@set -e; \
	demo="$(TARGET)/demo-root"; sealrun="$(TARGET)/debug/sealrun"; \
	there() { $(AS_ROOT) env PATH="$$PATH" SEALRUN_HOME="$$demo/home" SEALRUN_ENV=preview "$$@"; }; \
	$(AS_ROOT) rm -rf "$$demo/runs/$@"; \
	trap 'there "$$sealrun" env nuke' EXIT; trap 'exit 130' INT TERM; \
	there "$$sealrun" env up local --handle preview; \
	there "$$sealrun" build examples/preview; \
	there scripts/try-preview $(@:-preview=) "$$sealrun" "$$demo/runs/$@" $(PARTS)

# One test at a time, on one cluster that the tests start and remove.
test-cluster:
	@scripts/install-packages cluster
	cargo test --package sealrun --test it --locked $(subst $(AS_ROOT)"',$(AS_ROOT) env PATH=$(PATH)"',$(RUNNER)) \
	  -- cluster:: --include-ignored --test-threads 1

# Each test program gets an engine of its own, in namespaces that go when it ends.
ON_ENGINE = --config 'target."cfg(unix)".runner="$(strip $(AS_ROOT) env SEALRUN_CONTRACT=docker python3) $(CURDIR)/bench/engine.py"'
test-docker:
	@scripts/install-packages docker
	cargo test --package sealrun-sandbox --test contract --locked $(ON_ENGINE)
	cargo test --package sealrun --test it --locked $(ON_ENGINE) -- docker:: --include-ignored

# The kubernetes back end, on a cluster and a registry that last as long as the tests.
WITH_KUBERNETES = --config 'target."cfg(unix)".runner=["sh", "-c", """exec $(AS_ROOT) env PATH="$$PATH" \
  "$(CURDIR)/scripts/with-kubernetes" "$(TARGET)/debug/sealrun" "$$@" """, "sh"]'
test-kubernetes:
	@scripts/install-packages kubernetes
	cargo test --package sealrun --test it --locked $(WITH_KUBERNETES) \
	  -- kubernetes:: --skip scale:: --include-ignored --test-threads 1
	cargo test --package sealrun-sandbox --test contract --locked $(subst env ,env SEALRUN_CONTRACT=kubernetes ,$(WITH_KUBERNETES)) \
	  -- --test-threads 2

# 200 trials, 20 at a time, while pods, the API server and sealrun are killed.
test-kubernetes-scale:
	@scripts/install-packages kubernetes
	cargo test --package sealrun --test it --locked $(WITH_KUBERNETES) -- kubernetes::scale:: --ignored

# Many tests need root, and drop to an ordinary user themselves. Only the test programs get it, never the build.
test:
	@scripts/install-packages test
	cargo test --workspace --locked $(RUNNER)

# The whole corpus, of which `test` takes a sample. Run it after any change to the audit.
test-audit:
	@scripts/install-packages test
	cargo test --package sealrun --test audit --locked $(RUNNER) -- --include-ignored

# Runs all five agents' own programs against the scripted model, and has Harbor read their trajectories. It installs
# 2.3 GB under target/, and needs a self-contained node 20 or later.
test-agents:
	@scripts/install-packages agents
	rm -rf "$(TARGET)/agent-trajectories" && mkdir -p "$(TARGET)/agent-trajectories"
	SEALRUN_KEEP_TRAJECTORIES="$(TARGET)/agent-trajectories" \
	  cargo test --package sealrun --test it --locked $(RUNNER) -- --include-ignored agents::
	scripts/check-trajectories "$(TARGET)/agent-trajectories"/*.json

# Has Harbor read every trajectory that the gateway's tests write, and the jobs that `export` writes.
test-atif:
	rm -rf "$(TARGET)/trajectories"
	SEALRUN_KEEP_TRAJECTORIES="$(TARGET)/trajectories" cargo test --package sealrun-gateway --locked
	scripts/check-trajectories "$(TARGET)/trajectories"
	@scripts/install-packages test
	$(AS_ROOT) rm -rf "$(TARGET)/jobs"
	SEALRUN_KEEP_JOBS="$(TARGET)/jobs" cargo test --package sealrun --test it --locked $(RUNNER) -- export::
	$(AS_ROOT) scripts/check-jobs "$(TARGET)/jobs"

# Runs the cases of crates/cli/tests/harbor, and the examples that need one container, in Harbor and on `local` and
# `docker`, on an engine of their own. It fails if a score differs, unless docs/harbor.md says so. CASES names some.
test-harbor:
	@scripts/install-packages docker
	cargo build --locked --package sealrun
	$(AS_ROOT) env PATH="$$PATH" SEALRUN_HOME="$(TARGET)/test-home" python3 bench/engine.py bench/same_scores.py \
	  "$(TARGET)/debug/sealrun" $(CASES)

# mypy takes one folder at a time, since graders in different tasks share file names.
lint:
	@scripts/install-linters
	cargo fmt --all --check
	scripts/lint-workflow
	cargo clippy --workspace --all-targets --locked -- --deny warnings
	{ $(FILES) '*.sh'; $(FILES) | $(PLAIN_FILES) \
	  | xargs -d '\n' awk '/^#!.*[\/ ](ba)?sh( |$$)/ { print FILENAME } { nextfile }'; } \
	  | sort -u | xargs -d '\n' shellcheck
	$(FILES) '*.py' | xargs -d '\n' .tools/venv/bin/ruff check
	$(FILES) 'graders/*.py' 'bench/*.py' 'crates/*/assets/*.py' ':(glob)examples/*/tests/*.py' \
	  ':(glob)examples/*/cluster/*.py' ':(glob)examples/*/versions/*/tests/*.py' \
	  ':(glob)examples/preview/**/main.py' ':(exclude)examples/preview/world' | xargs -d '\n' dirname \
	  | sort -u | xargs -d '\n' -n 1 env MYPYPATH=graders .tools/venv/bin/mypy --strict
	for script in scripts/check-trajectories scripts/check-jobs scripts/try-preview; do \
	  .tools/venv/bin/ruff check $$script && .tools/venv/bin/mypy --strict $$script || exit; done
	.tools/venv/bin/mypy --strict --ignore-missing-imports examples/shop/source/shop
	.tools/venv/bin/mypy --strict examples/preview/world/*.py
	.tools/venv/bin/mypy --strict --ignore-missing-imports --allow-untyped-decorators --allow-subclassing-any \
	  --no-warn-return-any examples/preview/world/app

bench:
	@scripts/install-packages cluster
	cargo build --release --locked --package sealrun
	cargo build --release --locked --package sealrun-gateway --example serve
	$(AS_ROOT) env PATH="$$PATH" python3 bench/run.py --sealrun "$(TARGET)/release/sealrun"

test-cgroup2:
	@scripts/install-packages test
	cargo build --locked --package sealrun
	contract=$$(cargo test --locked --package sealrun-sandbox --test contract --no-run --message-format json-render-diagnostics \
	  | sed -n 's/.*"executable":"\([^"]*\/contract-[^"]*\)".*/\1/p') && [ -n "$$contract" ] \
	  && $(AS_ROOT) scripts/test-cgroup2 "$$contract" "$(TARGET)/debug/sealrun"

# The cargo profile of `deb` and `test-install`. `PROFILE=dev` is quick to try.
PROFILE := release

deb:
	@scripts/install-packages deb
	cargo build --profile $(PROFILE) --locked --package sealrun
	scripts/make-deb "$(TARGET)/$(patsubst dev,debug,$(PROFILE))/sealrun" "$(TARGET)/deb"

test-install:
	@scripts/install-packages deb install
	scripts/test-install $(PROFILE)

check-portable:
	scripts/check-portable

# Writes docs/cli.md and schemas/ anew.
generated:
	SEALRUN_REGENERATE=1 cargo test --package sealrun --test it --locked generated::the_committed_copies
