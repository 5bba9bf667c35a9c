PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test

demo: .venv/installed-demo
	$(BIN)/python -m jobs.hallucinate --demo

test: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	@# Where Python may not cache bytecode, each process that a test starts would compile it all.
	$(BIN)/python -m compileall -q daskfacesr jobs
	$(BIN)/pytest -q --numprocesses 3 --dist worksteal

.venv/installed-%: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[$*]'
	@# Only its weights are read, so its torchvision is not needed.
	test $* != test || $(BIN)/pip install --quiet --no-deps lpips==0.1.4
	touch $@
