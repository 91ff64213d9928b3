# `make demo` and `make test` need only Python and a C++ compiler. Ray has no build for 3.15.
PYTHON ?= python$(file < .python-version)
VENV ?= .venv
TORCH ?= torch
EXTRAS ?= test,lint
PACKAGE ?= -e .
# These start Ray, so they stay together a file at a time.
POOLED = tests/cluster tests/coordinator/test_launch_layer.py tests/bench/test_running.py \
	tests/dashboards/test_browser.py tests/pending/test_command.py
QUIET = tests/coordinator tests/workers tests/profile tests/gpu tests/test_api.py \
	tests/handwritten/test_tuning.py
BIN = $(abspath $(VENV))/bin

.PHONY: install demo test test-compiler test-manual lint clean

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python $(TORCH) $(PACKAGE)'[$(EXTRAS)]'
	touch $@

demo: install
	$(BIN)/python benchmarks/scripts.py examples/link_prediction.py

# Two at a time, but for those that need a quiet machine.
test: install
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 $(addprefix --ignore=,$(QUIET) $(POOLED) tests/manual)
	$(BIN)/python -m pytest -n 2 --dist loadfile $(POOLED)
	$(BIN)/python -m pytest $(QUIET) $(addprefix --deselect=,$(POOLED))

# Against another torch: make test-compiler VENV=.venv-2.14 TORCH="'torch==2.14.*'"
test-compiler: install
	$(BIN)/python -m pytest tests/compiler

# The commands of the README and the docs. PACKAGE=FILE.whl, with a new VENV, tries a wheel.
test-manual: install
	$(BIN)/python -m pytest tests/manual

# mypy cannot follow the mapping of four folders into one package, so it reads an installed copy.
lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build
	$(BIN)/uv pip install --quiet --python $(BIN)/python --no-deps --target build/installed .
	cd build/installed && $(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache -p tunesmith

clean:
	rm -rf .venv* build dist *.egg-info .mypy_cache .pytest_cache .ruff_cache
