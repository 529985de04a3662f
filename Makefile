# Everything is installed into .venv. TensorFlow has no build for Python 3.15 yet.
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python

.PHONY: demo install test quick lint pins

demo: install
	$(BIN)/p5 demo

install: .venv/installed

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile

# For use while working: every layer's own tests, without the slow references and whole commands.
quick: .venv/installed-dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile tests/answers tests/counts tests/data tests/decoding tests/feeds tests/prompts \
		tests/runs tests/serving tests/api/test_infer.py tests/model/test_t5.py tests/training/test_calibrate.py

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

pins: .venv/installed
	$(BIN)/uv pip compile --quiet --universal --python-version 3.14 --no-annotate --custom-compile-command "make pins" \
		pyproject.toml -o requirements.txt
	$(BIN)/uv pip compile --quiet --universal --python-version 3.14 --no-annotate --custom-compile-command "make pins" \
		pyproject.toml --extra dev -c requirements.txt -o requirements-dev.txt

.venv/installed: requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv
	$(INSTALL) -r requirements.txt -e .
	touch $@

# PyTorch is the tests' reference T5. pip installs it, so that a CPU build named in pip's settings is used.
.venv/installed-dev: .venv/installed requirements-dev.txt
	$(INSTALL) -r requirements-dev.txt
	$(BIN)/pip install --quiet --no-compile torch==2.16.0
	touch $@
