PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
BENCHMARKS ?= readout model pipeline scaling backfill calibration cuda

.PHONY: run test ui bench

run: $(READY)
	$(BIN)/ctxq run

ui: $(READY)
	$(BIN)/ctxq ui

test: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy
	$(BIN)/pytest -n 3 --dist loadgroup

bench: $(READY)
	$(BIN)/pip install --quiet -c constraints.txt -e '.[bench]'
	set -e; for name in $(BENCHMARKS); do $(BIN)/python -m benchmarks.$$name; done

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[dev]'
	touch $@
