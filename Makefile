PYTHON ?= python3
PORT ?= 8000
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c requirements.lock
# In the folders' order. By default the files with the fewest tests come last, and those are the slowest.
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder \
	--max-worker-restart 0 --durations 5
# The tests start hundreds of processes, and each would compile the product again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo example recipes test test-all lint benchmark catalogue lock

setup: .venv/.development

demo: .venv/.example
	@exec $(BIN)/replayproof demo --port $(PORT)

example: .venv/.example
	@$(BIN)/python examples/helpdesk/compare.py

# The frameworks of examples/recipes. Without them the recipes' tests skip.
recipes: .venv-recipes/.installed examples/recipes/vercel-ai/node_modules/.package-lock.json

test: lint
	TEST_DATABASE=sqlite $(PYTEST) -m 'not slow'

test-all: test
	TEST_DATABASE=sqlite $(PYTEST) -m slow
	@if [ -n "$$CI" ] || $(BIN)/python -m tests.support.postgres; then \
		set -x; TEST_DATABASE=postgresql $(PYTEST) -m database; \
	else \
		echo "PostgreSQL is not installed, so the tests ran on SQLite only."; \
	fi

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Against Arize Phoenix. Flags go in OPTIONS: make benchmark OPTIONS="--only ingest --database sqlite"
benchmark: setup .venv-phoenix/.installed
	$(BIN)/python -m benchmarks.versus $(OPTIONS)

# On the tests' settings, which touch no data folder.
catalogue: .venv/.product
	$(BIN)/python manage.py catalogue --settings tests.settings > .venv/catalogue.json
	mv .venv/catalogue.json replayproof/cli/catalogue.json
	$(BIN)/python manage.py operations_table --settings tests.settings > .venv/operations.md
	mv .venv/operations.md docs/reference/operations.md
	$(BIN)/python -m replayproof.cli.manual > .venv/commands.md
	mv .venv/commands.md docs/reference/commands.md

# Keeps the versions that still fit. `make lock UPGRADE=--upgrade` takes the newest.
lock:
	$(BIN)/uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 \
		--no-header --no-annotate --quiet --output-file requirements.lock $(UPGRADE)
	$(BIN)/uv pip compile examples/recipes/requirements.in --universal --python-version 3.11 \
		--no-header --no-annotate --quiet --output-file examples/recipes/requirements.lock $(UPGRADE)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
		echo "Replayproof needs Python 3.11 or newer, and $(PYTHON) is not. Name one: make PYTHON=python3.12 $(MAKECMDGOALS)" >&2; \
		exit 2; }
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml requirements.lock | $(BIN)/pip
	@echo "Installing Replayproof into .venv"
	@$(INSTALL) hatchling editables
	@$(INSTALL) --no-build-isolation --editable .
	@touch $@

.venv/.example: .venv/.product
	@echo "Installing the OpenAI Agents SDK into .venv"
	@$(INSTALL) --no-build-isolation --editable '.[example]'
	@touch $@

.venv/.development: .venv/.product
	@echo "Installing the development tools into .venv"
	@$(INSTALL) --no-build-isolation --editable '.[dev]'
	@touch $@

# Apart from .venv, so that the frameworks' bounds never hold back the product's libraries.
.venv-recipes/.installed: examples/recipes/requirements.lock | .venv/.development
	@echo "Installing the recipes' frameworks into .venv-recipes"
	@$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-recipes
	@$(BIN)/uv pip install --quiet --python .venv-recipes --requirements $< --editable sdk/python
	@touch $@

examples/recipes/vercel-ai/node_modules/.package-lock.json: examples/recipes/vercel-ai/package-lock.json
	npm ci --prefix $(<D) --no-audit --no-fund --ignore-scripts

# Without the two OpenTelemetry bounds, this Phoenix fails at import.
.venv-phoenix/.installed: | $(BIN)/pip
	@echo "Installing Arize Phoenix into .venv-phoenix"
	@$(BIN)/python -m venv .venv-phoenix
	@.venv-phoenix/bin/python -m pip install --quiet --disable-pip-version-check \
		'arize-phoenix[pg]==20.26.1' 'opentelemetry-sdk<1.46' 'opentelemetry-instrumentation>=0.60b0'
	@touch $@
