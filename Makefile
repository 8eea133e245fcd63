# The first is there only if .ci/run made the environment.
PYTHON ?= $(firstword $(wildcard .venv/python/bin/python) python3)
BIN := .venv/bin
FRAMEWORKS := tests/frameworks/.venv
# A folder's time changes when a file is added to it, and the strict editable install must then be linked again.
FOLDERS := $(shell find sdk policy ledger repair api -type d -not -name __pycache__)

# Tests start the program many times, and each start would compile it.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo cluster bench test test-fast lint docs openapi reference install frameworks bytecode

demo: install
	$(BIN)/sourcekeep demo

cluster: install
	@PYTHONPATH=tests $(BIN)/python -m support.cluster $(ARGS)

bench: install
	$(BIN)/pip install --quiet -c constraints.txt attestari areev sentence-transformers
	PYTHONPATH=tests $(BIN)/python benchmarks/speed.py $(ARGS)

test: install frameworks
	$(BIN)/pytest -n 3 --dist loadgroup $(ARGS)

# In a new environment, all the workers would compile the same modules at once. Any failure is left to `make test`.
bytecode: install
	$(BIN)/pytest --collect-only -qq >/dev/null || true

# The rules that matter most, on SQLite alone: policy, recording, deletion, repair and the verdict.
FAST := policy api/cli api/operations \
	$(addprefix ledger/, access core deletion histories ingest keys log reading) \
	$(addprefix repair/, adoption builders operations stores verdict)

test-fast: install
	$(BIN)/pytest -n 3 --dist loadgroup -k "not postgresql" $(addprefix tests/, $(FAST)) $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p sourcekeep
	$(BIN)/lint-imports

docs: .venv/installed
	$(BIN)/mkdocs build

openapi: install
	$(BIN)/python tests/system/test_openapi.py

reference: openapi
	$(BIN)/python scripts/reference.py

install: .venv/linked

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt pip setuptools
	$(BIN)/pip install --quiet -c constraints.txt --no-build-isolation --no-compile -e '.[dev]'
	touch $@

.venv/linked: .venv/installed $(FOLDERS)
	PYTHONWARNINGS=ignore $(BIN)/pip install --quiet --no-deps --no-build-isolation -e . --config-settings editable_mode=strict
	touch $@

# The interpreter in which the tests replay LangMem and Graphiti. It has no Sourcekeep.
frameworks: $(FRAMEWORKS)/installed

$(FRAMEWORKS)/installed: tests/frameworks/requirements.txt | .venv/installed
	$(PYTHON) -m venv --clear --without-pip $(FRAMEWORKS)
	$(BIN)/pip --python $(FRAMEWORKS)/bin/python install --quiet --no-deps --no-compile -r $<
	touch $@
