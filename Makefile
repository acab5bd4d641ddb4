PYTHON ?= python3
BIN := .venv/bin
CXX_FILES := $(shell find csrc tests -name '*.h' -o -name '*.cpp' -o -name '*.cu' -o -name '*.cuh')

.PHONY: run wheel quick test test-gpu record names compare-libraries build lint format clean

run: build
	$(BIN)/python -m mxops bench

wheel: .venv/tools
	rm -rf build/wheel
	MXOPS_PREBUILT=1 $(BIN)/python -m pip wheel -q --no-build-isolation --no-deps -w build/wheel .
	PATH="$(CURDIR)/$(BIN):$$PATH" build_support/repair build/wheel/*.whl dist

# Two processes at most, and each file in one of them: the largest tests hold 13 GB.
# They share the cores, so their idle threads must not spin, and their many children need cached bytecode.
test: build .venv/libraries .venv/trainers
	GOMP_SPINCOUNT=1000 PYTHONDONTWRITEBYTECODE= $(BIN)/python -m pytest -q -n 2 --dist loadfile --no-loadscope-reorder $(if $(ISA),--isa $(ISA))

# Every seventh test of files that reach each part, and start few processes.
QUICK := tests/ops tests/quantize/test_layers.py tests/hybridize/test_patterns.py tests/package/test_public_interface.py tests/package/test_layout.py tests/ddp/test_codes.py tests/ddp/test_hook.py \
  $(patsubst %,tests/accelerate/test_%.py,pointwise policy products rows sampling) \
  $(patsubst %,tests/gluon_compat/test_%.py,differential ndarray blocks optimizers modules sparse array_files from_torch)
quick: build lint
	GOMP_SPINCOUNT=1000 PYTHONDONTWRITEBYTECODE= $(BIN)/python -m pytest -q -n 2 --dist loadfile --share 0/7 \
	  -m "not slow" -k "not (3 and ranks) and not (4 and ranks)" --isa $(or $(ISA),best) --hypothesis-profile brief $(QUICK)

test-gpu:
	$(PYTHON) tests/cuda/run.py $(or $(STAGES),kernels programs sanitizers bench) $(if $(LOGS),--logs $(LOGS))

build: .venv/built

.venv/tools: requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -r requirements-dev.txt
	touch $@

.venv/built: .venv/tools pyproject.toml setup.py mxops/_build.py mxops/_system.py $(filter csrc/%,$(CXX_FILES))
	@echo "Compiling mxops, which takes two to four minutes on two cores."
	$(BIN)/python -m pip install -q --no-build-isolation --no-deps -e .
	touch $@

.venv/libraries: .venv/tools requirements-libraries.txt
	$(BIN)/python -m pip install -q --no-deps --no-compile -r requirements-libraries.txt
	touch $@

.venv/trainers: .venv/tools requirements-trainers.txt
	$(BIN)/python -m pip install -q --no-compile --no-warn-conflicts -r requirements-trainers.txt
	touch $@

# The scripts in tools/ share their cases with the tests.
record names compare-libraries: export PYTHONPATH := $(CURDIR)/tests/gluon_compat

names: build
	$(BIN)/python tools/public_names.py
	$(BIN)/python tools/reference.py

# Asks real MXNet again for the answers that the differential tests replay. It needs Python 3.11 or older.
record: .venv/mxnet/installed
	.venv/mxnet/bin/python tools/record.py $(FAMILIES)
	$(if $(FAMILIES),,.venv/mxnet/bin/python tools/mxnet_pickles.py)
	$(if $(FAMILIES),,.venv/mxnet/bin/python tools/optimized_checkpoints.py)

.venv/mxnet/installed:
	$(PYTHON) -m venv .venv/mxnet
	.venv/mxnet/bin/python -m pip install -q mxnet==1.9.1 numpy==1.23.5 "scipy<1.12"
	touch $@

# Runs other people's models both here and on real MXNet, and has MXNet read the files that are written here.
compare-libraries: build .venv/libraries .venv/mxnet/libraries .venv/textbook .venv/sockeye/installed
	$(BIN)/python tests/gluon_compat/libraries/compare_libraries.py .venv/mxnet/bin/python
	$(BIN)/python tests/gluon_compat/libraries/compare_gluoncv2.py .venv/mxnet/bin/python
	$(BIN)/python tools/compare_textbook.py .venv/mxnet/bin/python
	$(BIN)/python tools/read_back.py .venv/mxnet/bin/python
	$(BIN)/python tools/numpy_graphs.py .venv/mxnet/bin/python
	$(BIN)/python tools/compare_detectors.py .venv/mxnet/bin/python
	PYTHONPATH=$(CURDIR)/.venv/sockeye $(BIN)/python tools/compare_sockeye.py .venv/mxnet/bin/python

.venv/sockeye/installed: .venv/tools requirements-sockeye.txt
	$(BIN)/python -m pip install -q --no-deps --upgrade --target $(@D) -r requirements-sockeye.txt
	touch $@

.venv/mxnet/libraries: .venv/mxnet/installed requirements-libraries.txt
	.venv/mxnet/bin/python -m pip install -q numpy==1.23.5 matplotlib
	.venv/mxnet/bin/python -m pip install -q --no-deps --no-compile -r requirements-libraries.txt
	touch $@

.venv/textbook: .venv/libraries .venv/mxnet/libraries
	for bin in $(BIN) .venv/mxnet/bin; do \
	  $$bin/python -m pip install -q ipython==9.19.1 && $$bin/python -m pip install -q --no-deps d2l==1.0.3 || exit; done
	touch $@

lint: .venv/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo
	@$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)

format: .venv/tools
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
	@$(BIN)/clang-format -i $(CXX_FILES)

clean:
	rm -rf build dist mxops.egg-info mxops/*.so .venv/built
