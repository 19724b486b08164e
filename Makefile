PYTHON ?= python3
BIN := .venv/bin
INSTALL_PACKAGES := sh .ci/debian-packages

RUN_PACKAGES := python3-venv
TEST_PACKAGES := git prometheus

# PyPI has no usable wheels of these for 32-bit ARM, so there they come from Debian.
ifeq ($(shell dpkg --print-architecture 2>/dev/null),armhf)
RUN_PACKAGES += python3-aiohttp python3-flatbuffers python3-grpcio python3-numpy python3-pil python3-protobuf
VENV_FLAGS := --system-site-packages
endif

.PHONY: run test lint bench protos system-packages clean

## Set up, serve mobilenet_v2, and classify a sample photo
run: .venv/run.done
	$(BIN)/edged serve --demo

## Set up what the tests need, and run them; ARGS go to pytest
test: .venv/dev.done system-packages
	$(BIN)/python -m pytest $(ARGS)

lint: .venv/dev.done
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

## Measure edged beside other servers; ARGS go to benchmarks/serving.py
bench: .venv/dev.done
	$(BIN)/python -m benchmarks.serving $(ARGS)

## After a change to protos/
protos: .venv/dev.done
	$(BIN)/python protos/compile.py

system-packages:
	$(INSTALL_PACKAGES) $(RUN_PACKAGES) $(TEST_PACKAGES)

$(BIN)/pip:
	$(INSTALL_PACKAGES) $(RUN_PACKAGES)
	$(PYTHON) -m venv $(VENV_FLAGS) .venv

.venv/run.done: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/dev.done: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ .venv/run.done

clean:
	rm -rf .venv build dist
