PYTHON ?= python3
BIN := .venv/bin

.PHONY: test test-full lint demo bench constraints

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --upgrade "pip>=25.1"
	$(BIN)/python -m pip install --quiet -c constraints.txt --group dev -e ".[postgres,local,embeddings,otel]"
	touch $@

# Needs no key, no download of a model and no other program.
test: .venv/ready
	$(BIN)/pytest -q -n auto --maxprocesses 4

# The rest: needs PostgreSQL, Chromium, a kernel with Landlock, and models from the hub.
test-full: .venv/ready
	$(BIN)/pytest -q -m "postgres or sandbox or browser or model or slow" --timeout 900

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright

demo: .venv/ready
	$(BIN)/wakeful demo

bench: .venv/ready
	$(BIN)/python -m benchmarks.speed

# Pins the newest versions that fit pyproject.toml.
constraints:
	rm -rf .venv
	: > constraints.txt
	$(MAKE) .venv/ready
	$(BIN)/python -m pip freeze --exclude-editable > constraints.txt
