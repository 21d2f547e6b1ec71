PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
OLDEST_PYTHON ?= 3.11
NEWEST_PYTHON ?= 3.14
PARALLEL := -n auto --maxprocesses 8 --dist worksteal
PACKAGES := $(wildcard clients/*/package.json)
TYPES := clients/typescript/src/protocol.generated.ts
SOURCES := '*/src/**/*.ts' '!**/*.generated.ts'

.PHONY: demo test test-all test-lowest test-newest lint format docs bench clean extensions pi vscode lint-extensions format-extensions

demo: $(VENV)/.installed
	$(BIN)/subagent demo

# Without bytecode, each worker would compile the tests and all that they import.
test test-all test-lowest test-newest $(VENV)/.compiled: export PYTHONDONTWRITEBYTECODE :=

test: $(VENV)/.compiled
	$(BIN)/pytest -q $(PARALLEL) -m 'not slow and not lengthy' $(ARGS)

test-all: $(VENV)/.compiled $(VENV)/.installed-test-all
	$(BIN)/pytest -q $(PARALLEL) $(ARGS)

# All but the slow tests, with the lowest releases that pyproject.toml allows, and on the newest Python.
test-lowest: RESOLUTION := --resolution lowest-direct
test-lowest: OTHER_PYTHON := $(OLDEST_PYTHON)
test-newest: OTHER_PYTHON := $(NEWEST_PYTHON)
test-lowest test-newest: test-%: $(VENV)/.installed-test-all
	rm -rf $(VENV)-$*
	$(BIN)/uv venv -q --python $(OTHER_PYTHON) $(VENV)-$*
	$(BIN)/uv pip install -q --python $(VENV)-$* --compile-bytecode $(RESOLUTION) -e '.[test,test-all]'
	$(VENV)-$*/bin/pytest -q $(PARALLEL) -m 'not slow' $(ARGS)

lint: $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.installed-lint
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

docs: $(VENV)/.installed
	$(BIN)/python -c 'import pathlib, subagent_protocol.reference as r; pathlib.Path("docs/reference.md").write_text(r.markdown(), "utf-8")'

bench: $(VENV)/.installed-test
	$(BIN)/python -m tests.bench $(ARGS)

# Only the targets for the extensions need Node.
extensions: $(TYPES)
	cd clients && npm run --silent build --workspaces --if-present

pi vscode: $(TYPES)
	cd clients/$@ && npm run --silent build

lint-extensions: $(TYPES)
	cd clients && for project in */tsconfig.json; do npx tsc -p $$project || exit; done
	cd clients && npx eslint . && npx prettier --check $(SOURCES)

format-extensions: clients/node_modules/.installed
	cd clients && npx prettier --log-level warn --write $(SOURCES)

clean:
	rm -rf $(VENV) $(VENV)-lowest $(VENV)-newest dist clients/node_modules clients/*/node_modules clients/*/dist $(TYPES)

clients/node_modules/.installed: clients/package.json $(PACKAGES)
	cd clients && npm install --loglevel error
	@touch $@

$(TYPES): clients/typescript/generate.js $(wildcard protocol/*/*.py) clients/node_modules/.installed | $(VENV)/.installed
	$(BIN)/python -c 'import json, subagent_protocol.openrpc as o; print(json.dumps(o.document()))' | node $< > $@.new
	@mv $@.new $@

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.13")'
	$(PYTHON) -m venv $(VENV) || { rm -f $@; exit 1; }

$(VENV)/.compiled: $(VENV)/.installed-test
	@$(BIN)/pytest -qq --collect-only > /dev/null || true
	@touch $@

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q --disable-pip-version-check -e .
	@touch $@

$(VENV)/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q --disable-pip-version-check -e '.[$*]'
	@touch $@
