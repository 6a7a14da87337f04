PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
READY := .venv/.ready
WITH_GCE := .venv/with-gce
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check
BENCHMARKS ?= readout model pipeline scaling first_release full_size predict battery calibration nulls power seeds replication cuda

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
	$(BIN)/pytest -n 3 --dist loadgroup -m 'not gce'
	PYTHONPATH=$(CURDIR)/$(WITH_GCE) $(BIN)/pytest -n 2 -m gce

bench: $(READY)
	$(INSTALL) himalaya nnsight
	set -e; for name in $(BENCHMARKS); do $(BIN)/python -m benchmarks.$$name; done

# dagster-gcp holds a few packages back. Those versions are set aside for the cloud's tests, and the newest replace them.
$(READY): .python-version pyproject.toml constraints.txt newest.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) -c constraints.txt -e '.[dev]'
	$(INSTALL) --no-deps --upgrade --target $(WITH_GCE) -c constraints.txt $$(sed -n 's/==.*//p' newest.txt)
	$(INSTALL) --no-deps -r newest.txt
	touch $@
