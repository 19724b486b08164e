PYTHON ?= python3
BIN := .venv/bin
INSTALL_PACKAGES := sh .ci/debian-packages

XNNPACK := $(if $(filter 13%,$(shell cat /etc/debian_version 2>/dev/null)),libxnnpack0.20241108,libxnnpack0)
RUN_PACKAGES := python3-venv $(XNNPACK)
RUN_INSTALL := --editable .
TEST_PACKAGES := chromium chromium-driver curl gcc git haproxy libc6-dev oclgrind openssl pocl-opencl-icd
TEST_PACKAGES += ffmpeg mosquitto mosquitto-clients prometheus python3-pyopencl $(if $(shell command -v npm),,nodejs npm)
EMULATION_PACKAGES := cpio debian-archive-keyring e2fsprogs iproute2 mmdebstrap qemu-system-arm qemu-user-static
DEB_PACKAGES := debhelper lintian systemd systemd-container
CONDA_PROGRAMS := $(if $(shell command -v micromamba),build/grpcurl build/mediamtx)

# PyPI has no usable wheels for 32-bit ARM, so there the libraries are Debian's. pip is not left to work
# out the rest, as it takes a 32-bit system on a 64-bit kernel for arm64.
ifeq ($(shell dpkg --print-architecture 2>/dev/null),armhf)
RUN_PACKAGES += $(addprefix python3-,aiohttp click flatbuffers grpcio numpy onnx pil platformdirs prometheus-client protobuf rich)
RUN_INSTALL += --no-deps tflite grpcio-health-checking==1.51.1 grpcio-reflection==1.51.1
VENV_FLAGS := --system-site-packages
endif

.PHONY: run test test-armv7 test-board test-stock test-convert test-ultralytics test-onnx lint bench bench-armv7 deb protos system-packages clean

## Set up, serve mobilenet_v2, and classify a sample photo
run: .venv/run.done
	$(BIN)/edged serve --demo

## Set up what the tests need, and run them; ARGS go to pytest
test: .venv/dev.done system-packages $(CONDA_PROGRAMS)
	$(BIN)/python -m pytest --numprocesses=2 --dist=loadfile $(ARGS)

## The tests on an emulated Cortex-A9 and on arm64, with Debian 12's and 13's libraries; ARGS=--short is CI's form
test-armv7: .venv/dev.done system-packages
	$(BIN)/python -m emulation test $(ARGS)

## The packages' whole life on emulated boards that run systemd; needs root
test-board: .venv/dev.done system-packages $(CONDA_PROGRAMS)
	TEST_BOARD=1 $(BIN)/python -m pytest $(addprefix tests/deploy/test_,package_installed.py standalone.py upgrade.py camera_unit.py) $(ARGS)

## perf_analyzer and KServe's client, each in an environment of its own
test-stock: .venv/dev.done
	$(INSTALL_PACKAGES) libb64-0d
	TEST_STOCK=1 $(BIN)/python -m pytest tests/api/test_triton_extensions.py $(ARGS)

## `edged convert`, with TensorFlow in an environment of its own
test-convert: build/convert/done system-packages
	build/convert/bin/python -m pytest tests/convert --timeout=600 $(ARGS)

## Detect against the ultralytics package, which is under the AGPL and stays in an environment of its own
test-ultralytics: .venv/dev.done build/ultralytics/done
	TEST_ULTRALYTICS=$(CURDIR)/build/ultralytics/bin/yolo $(BIN)/python -m pytest tests/test_ultralytics.py --timeout=1800 -s $(ARGS)

## Fresh exports from timm and Ultralytics against ONNX Runtime, on every engine
test-onnx: .venv/dev.done system-packages build/onnx/done
	TEST_ONNX=$(CURDIR)/build/onnx $(BIN)/python -m pytest tests/graph/onnx/test_exports.py --timeout=1800 -s $(ARGS)

lint: .venv/dev.done
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

## Measure edged beside other servers; ARGS go to `python -m benchmarks serving`
bench: .venv/dev.done
	$(BIN)/python -m benchmarks serving $(ARGS)

## Count ARM instructions against the stock TFLite wheel
bench-armv7: .venv/dev.done system-packages
	$(BIN)/python -m benchmarks armv7 $(ARGS)

## Build the Debian packages into dist/
deb: .venv/run.done
	$(INSTALL_PACKAGES) git debhelper lintian mmdebstrap
	$(BIN)/python -m deploy.deb $(ARGS)

## After a change to protos/
protos: .venv/dev.done
	$(BIN)/python protos/compile.py

system-packages:
	$(INSTALL_PACKAGES) $(RUN_PACKAGES) $(TEST_PACKAGES) $(EMULATION_PACKAGES) $(DEB_PACKAGES)

$(BIN)/pip:
	$(INSTALL_PACKAGES) $(RUN_PACKAGES)
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || { echo 'Install python3-venv, and run make again.'; exit 1; }
	$(PYTHON) -m venv $(VENV_FLAGS) .venv

.venv/run.done: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet $(RUN_INSTALL)
	touch $@

.venv/dev.done: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ .venv/run.done

build/convert/done: pyproject.toml | $(BIN)/pip
	$(PYTHON) -m venv build/convert
	build/convert/bin/pip install --quiet --editable '.[dev,convert]'
	touch $@

build/ultralytics/done: | $(BIN)/pip
	$(INSTALL_PACKAGES) libgl1 libglib2.0-0
	$(PYTHON) -m venv build/ultralytics
	build/ultralytics/bin/pip install --quiet ultralytics==8.4.190 ai-edge-litert
	touch $@

build/onnx/done: tests/graph/onnx/export.py build/ultralytics/done
	build/ultralytics/bin/pip install --quiet timm onnx onnxruntime onnxscript onnxslim
	build/ultralytics/bin/python -P $< $(@D)
	touch $@

# Debian 12 has neither. Without micromamba, their tests use one on the PATH or are skipped.
build/grpcurl build/mediamtx:
	micromamba create --quiet --yes --prefix $(CURDIR)/$@ --channel conda-forge $(@F)

clean:
	rm -rf .venv build dist
