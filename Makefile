PYTHON ?= python3
BIN := .venv/bin
# Most of a cluster test is waiting, so more workers than cores pay off.
WORKERS ?= 3

.PHONY: demo test lint bench soak

demo: .venv/.core
	$(BIN)/hostfit demo

# In file order the slow cluster tests start first, and the quick ones fill the tail.
test: lint
	$(BIN)/pytest -n $(WORKERS) --dist loadfile --no-loadscope-reorder

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.bench
	$(BIN)/python -m bench

soak: .venv/.bench
	$(BIN)/python -m bench.soak

.venv/.core: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/.dev .venv/.bench: .venv/.%: .venv/.core
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[$*]'
	touch $@
