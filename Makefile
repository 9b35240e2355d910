PYTHON ?= python$(shell cat .python-version)
BIN := $(CURDIR)/.venv/bin

# DVC runs whichever `python` is first on PATH.
export PATH := $(BIN):$(PATH)
export DVC_NO_ANALYTICS := 1

# A missing wheel is an error, not a long compilation. The antlr4 runtime is pure Python.
PIP_INSTALL := -m pip install --quiet --disable-pip-version-check --constraint constraints.txt \
  --only-binary :all: --no-binary antlr4-python3-runtime
BENCHMARKS ?= aucs training tables interfaces page pipeline predicted_classes multilabel

.PHONY: run test lint bench deps

run: .venv/run.done
	@test -e .git || "$(BIN)/dvc" config --local core.no_scm true
	"$(BIN)/dvc" repro

test: .venv/dev.done
	"$(BIN)/pytest" --numprocesses auto --dist loadgroup

lint: .venv/dev.done
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy" --strict
	"$(BIN)/lint-imports"

bench: .venv/bench.done .venv/scors/installed
	@status=0; for name in $(BENCHMARKS); do "$(BIN)/python" benchmarks/$$name.py || status=1; done; exit $$status

deps:
	$(PYTHON) tools/stage_sources.py

.venv/pyvenv.cfg: .python-version
	$(PYTHON) -m venv --clear .venv

.venv/run.done: pyproject.toml constraints.txt .venv/pyvenv.cfg
	"$(BIN)/python" $(PIP_INSTALL) --editable .
	@touch $@

.venv/%.done: pyproject.toml constraints.txt .venv/pyvenv.cfg
	"$(BIN)/python" $(PIP_INSTALL) --editable ".[$*]"
	@touch $@ .venv/run.done

# scors has no wheel for Python 3.15. Without python3.14, benchmarks/aucs.py omits its timings.
.venv/scors/installed: benchmarks/scors-requirements.txt .venv/pyvenv.cfg
	@if python3.14 --version >/dev/null 2>&1; then \
	  python3.14 -m venv --clear $(@D) && \
	  $(@D)/bin/python -m pip install --quiet --disable-pip-version-check --only-binary :all: \
	    --requirement $< && \
	  touch $@; \
	else echo "python3.14 is not available, so scors is not timed."; fi
