PYTHON ?= python3
BIN := .venv/bin
# Stamps: serving needs only the runtime dependencies, which install in a fraction of the time.
RUNTIME := .venv/.runtime-installed
TOOLS := .venv/.tools-installed
BFCL := build/eval/bfcl
WITH_VENV := PATH="$(CURDIR)/$(BIN):$$PATH"

.PHONY: help install demo run test test-downloads test-engines test-clients test-deploy test-router soak bench eval
.PHONY: test-cluster protos lock lint format docs

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  make %-16s%s\n", $$1, $$2}' $(MAKEFILE_LIST)

install: $(TOOLS) ## Make .venv, with tokenmend and the development tools

demo: $(RUNTIME) ## Show broken replies beside repaired ones
	@$(BIN)/tokenmend demo

run: $(RUNTIME) ## Serve: make run UPSTREAM=http://127.0.0.1:30000 [ARGS='--profile kimi-k2.5']
	@exec $(BIN)/tokenmend serve $(if $(UPSTREAM),--upstream '$(UPSTREAM)') $(ARGS)

test: $(TOOLS) ## Run the tests that need no network [ARGS='-k kimi']
	$(BIN)/pytest -q -n auto --maxprocesses 8 --dist worksteal -m 'not downloads' $(ARGS)

test-downloads: $(TOOLS) ## Run the tests that download real vocabularies and an older xgrammar
	$(BIN)/pytest -q -m downloads $(ARGS)

test-engines: $(TOOLS) ## Test against real SGLang and vLLM on the CPU, over HTTP and gRPC (Linux, root, 15 GB)
	$(WITH_VENV) tests/real_engines/run.sh $(ARGS)

test-clients: $(TOOLS) ## Run coding agents and agent frameworks through the proxy (Linux, root, npm)
	$(WITH_VENV) tests/real_clients/run.sh $(ARGS)

test-deploy: $(TOOLS) ## Test the charts against a real Kubernetes API server (Linux)
	$(WITH_VENV) tests/deploy/run.sh $(ARGS)

test-cluster: $(TOOLS) ## Test the chart on a real kubelet, in QEMU (Debian 12, root)
	$(WITH_VENV) tests/cluster/run.sh $(ARGS)

test-router: $(TOOLS) ## Run proxies behind the real smg router: a drain, and prefill with decode (Linux)
	$(WITH_VENV) tests/isolated.sh pytest -q -s tests/load/test_router.py tests/load/test_prefill_decode.py

soak: $(TOOLS) ## Send 100,000 requests with random faults, and the heaviest loads under a memory cap
	$(BIN)/pytest -q -s tests/load/test_soak.py tests/load/test_heavy.py $(ARGS)

bench: $(TOOLS) ## Measure beside smg and nginx (Linux) [ARGS='--suites cost --peers smg']
	@$(WITH_VENV) tests/isolated.sh python -m bench $(ARGS)

eval: $(TOOLS) $(BFCL) ## Score BFCL questions on a real model [UPSTREAM=http://127.0.0.1:30000]
ifdef UPSTREAM
	@$(BIN)/python -m evaluation --upstream '$(UPSTREAM)' $(ARGS)
else
	@$(WITH_VENV) MODEL=granite CPU_SPEEDUPS=1 \
	  SGLANG_ARGS='--max-running-requests 64 --max-total-tokens 40960 --chunked-prefill-size 1024' \
	  tests/real_engines/with_sglang.sh http $(BIN)/python -m evaluation --engine-parser qwen $(ARGS)
endif

protos: $(TOOLS) ## Generate the gRPC stubs from protos/
	$(BIN)/python protos/generate.py

lock: $(TOOLS) ## Pin the image's dependencies, with their hashes [ARGS=--upgrade]
	$(BIN)/uv pip compile --quiet setup.cfg --extra vision --extra otel --extra redis \
	  --python-version 3.11 --python-platform linux \
	  --generate-hashes --no-header --no-annotate --output-file deploy/requirements.lock $(ARGS)

lint: $(TOOLS) ## Check style, types and import rules
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(TOOLS) ## Format the code
	$(BIN)/ruff check --select I --fix .
	$(BIN)/ruff format .

docs: $(TOOLS) ## Write the docs' and the charts' generated parts from the code (helm)
	$(BIN)/python -m docs.generate
	$(BIN)/python -m deploy.generate

# Its data and its checker need none of its dependencies, which are every vendor's SDK.
$(BFCL): | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --target $@ bfcl-eval==2026.3.23

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("tokenmend needs Python 3.11 or later: make PYTHON=python3.11 ...")'
	@echo 'Making .venv.'
	@$(PYTHON) -m venv .venv

$(RUNTIME): setup.cfg | $(BIN)/pip
	@echo 'Installing tokenmend in .venv. This can take a minute or two.'
	@$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

# xgrammar's dependencies include torch, which the tests do not need.
$(TOOLS): setup.cfg | $(BIN)/pip
	@echo 'Installing tokenmend and the development tools in .venv. This can take a few minutes.'
	@$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@$(BIN)/pip install --quiet --disable-pip-version-check --no-deps xgrammar==0.2.9
	@touch $@ $(RUNTIME)
