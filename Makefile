PYTHON ?= python3
BIN := .venv/bin
BENCH ?= $(filter-out __% harness,$(basename $(notdir $(wildcard benchmarks/*))))

.PHONY: demo test lint bench notebooks docs

demo: .venv/installed
	$(BIN)/ppca-tfp run configs/demo.toml

test: .venv/installed-dev
	$(BIN)/pytest -n 2 --dist loadgroup -q

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# These two variables pin OpenBLAS to a slower kernel.
bench: .venv/installed-bench
	for name in $(BENCH); do \
		env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks.$$name || exit; \
	done

notebooks: .venv/installed-dev
	$(BIN)/jupyter-execute --inplace notebooks/*.ipynb

docs: .venv/installed-docs
	$(BIN)/mkdocs build
	@echo 'To read it: $(PYTHON) -m http.server --bind 127.0.0.1 --directory build/site'

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/installed-%: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@ .venv/installed
