# Everything is installed into .venv. TensorFlow has no build for Python 3.15 yet.
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python
# SeqIO needs editdistance, which has no wheel for this Python, so a plain Python stand-in takes its place.
STAND_IN := ./compat/editdistance
# The last two have no wheels either, but are plain Python.
WHEELS := --only-binary :all: --no-binary editdistance --no-binary promise --no-binary rouge-score
PLATFORMS := x86_64-manylinux_2_28 aarch64-manylinux_2_28 aarch64-apple-darwin
OLDEST := out/oldest

.PHONY: demo install test slow quick lint pins wheels oldest

demo: install
	$(BIN)/p5 demo

install: .venv/installed

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m "not slow"

# The few tests that take a minute each, or that read published data.
slow: .venv/installed-dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m slow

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
	$(MAKE) wheels

# Fails if a pinned package would need a compiler on one of the platforms.
wheels: .venv/installed
	for platform in $(PLATFORMS); do \
		MACOSX_DEPLOYMENT_TARGET=14.0 $(BIN)/uv pip compile --quiet --no-cache --python $(BIN)/python $(WHEELS) \
			--python-platform $$platform requirements-dev.txt > /dev/null || exit; \
	done

# Runs the tests with the oldest versions that pyproject.toml allows, and the latest tools.
oldest: .venv/installed
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(OLDEST)
	$(BIN)/uv pip compile --quiet --python $(BIN)/python $(WHEELS) --resolution lowest-direct pyproject.toml \
		-o $(OLDEST)/requirements.txt
	$(BIN)/uv pip install --quiet --python $(OLDEST) -r $(OLDEST)/requirements.txt $(STAND_IN) -e '.[dev]' torch
	$(OLDEST)/bin/pytest --numprocesses 2 --dist loadfile

.venv/installed: requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv
	$(INSTALL) -r requirements.txt $(STAND_IN) -e .
	touch $@

# PyTorch is the tests' reference T5. pip installs it, so that a CPU build named in pip's settings is used.
.venv/installed-dev: .venv/installed requirements-dev.txt
	$(INSTALL) -r requirements-dev.txt
	$(BIN)/pip install --quiet --no-compile torch==2.16.0
	touch $@
