PYTHON ?= python3
# cpu or gpu. The two runtimes overwrite each other, so delete .venv to switch.
RUNTIME ?= cpu
BIN := .venv/bin

.PHONY: serve install test lint benchmark

serve: install
	$(BIN)/smearscope serve

install: .venv/serving

test: .venv/developing
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/developing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/developing
	$(BIN)/python -m pip install -q -e ".[peers]"
	$(BIN)/python -m benchmarks.speed ../shared/data --device $(if $(filter gpu,$(RUNTIME)),cuda,cpu)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/serving: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -e ".[$(RUNTIME)]"
	touch $@

.venv/developing: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -e ".[$(RUNTIME),cluster,train,dev]"
	touch $@ .venv/serving
