PYTHON ?= python3
# Installed first, so that every set-up gets the release that the tests pass with.
TORCH ?= torch==2.13.0
# The tests compare with a few of verl's functions, and need none of its dependencies.
VERL := verl==0.9.1
SEED ?= 0

BIN := .venv/bin
TRAINER := .venv/.trainer-installed
DEV := .venv/.dev-installed
INSTALL ?= $(BIN)/pip install --quiet
GENERATED := docs/reference.md schemas crds charts/grpo-operator/files

.PHONY: quickstart test test-slow chaos lint format generate check-generated check-install

quickstart: $(TRAINER)
	$(BIN)/grpo run examples/quickstart.yaml --output outputs/quickstart-$(SEED) --set seed=$(SEED)

test: $(DEV)
	$(BIN)/pytest -q --numprocesses=2 --dist=loadgroup -m "not slow"

# The longer real runs. They often wait, so a third worker pays on two cores.
test-slow: $(DEV)
	$(BIN)/pytest -q --numprocesses=3 --dist=loadgroup -m slow $$(grep -rl --include='test_*.py' mark.slow tests)

# Over a hundred kills and freezes of real roles.
chaos: $(DEV)
	CHAOS_SEED=$(SEED) $(BIN)/pytest -q -rP --numprocesses=2 tests/runs/test_chaos.py

lint: $(DEV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(DEV)
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

generate: $(DEV) generate-cluster
	$(BIN)/python -m grpo.spec.schema.reference docs/reference.md
	$(BIN)/python -m grpo.spec.schema.editors schemas/grporun.schema.json

check-generated: generate
	git diff --exit-code --stat -- $(GENERATED)

# Builds a wheel, and trains one step of the quickstart with it, away from the checkout.
check-install: $(DEV)
	TORCH=$(TORCH) PYTHON=$(PYTHON) .ci/install

# The project is compiled here, since with PYTHONDONTWRITEBYTECODE each of the tests' processes would do that anew.
$(TRAINER): pyproject.toml
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "needs Python 3.11 or later: make PYTHON=...")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(TORCH)
	$(BIN)/pip install --quiet --editable '.[trainer]'
	$(BIN)/python -m compileall -q runtime operator
	touch $@

$(DEV): $(TRAINER)
	$(INSTALL) --editable '.[dev]'
	$(BIN)/pip install --quiet --no-deps --no-compile --upgrade --target .venv/verl $(VERL)
	touch $@

include cluster.mk
