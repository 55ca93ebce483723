# make        builds build/bin/camshaft, build/bin/trtexec and the Python package, which .venv/bin/python imports
# make demo   compiles a pretrained model and runs it
# make test   runs every test; none needs a GPU
# make lint   checks the format, and runs clang-tidy, ruff and mypy
# Each installs what it lacks: see tools/setup. CMAKE_FLAGS goes to CMake, and JOBS limits the compilers.

JOBS ?= $(shell nproc)
PYTHON := $(CURDIR)/.venv/bin/python

.PHONY: all demo test lint clean
.NOTPARALLEL:

# $(call configure,WITH_TESTS)
configure = cmake -S . -B build -G Ninja --log-level=WARNING -DCAMSHAFT_BUILD_TESTS=$(1) \
	-DCAMSHAFT_PRECOMPILE=ON -DPython_EXECUTABLE=$(PYTHON) $(CMAKE_FLAGS)

all:
	@tools/setup build
	@$(call configure,OFF)
	@cmake --build build -j $(JOBS)

demo: all
	@tools/setup demo || true
	@$(PYTHON) examples/demo.py

test:
	@tools/setup build test
	@$(call configure,ON)
	@cmake --build build -j $(JOBS)
	ctest --test-dir build -j $(JOBS) --output-on-failure --timeout 900
	CAMSHAFT_CACHE_DIR=$(CURDIR)/build/test-cache $(PYTHON) -m pytest -q -rs tests

lint:
	@tools/setup build test lint
	@$(call configure,ON)
	@cmake --build build --target cam_plan_schema
	@$(PYTHON) .ci/lint

clean:
	rm -rf build
