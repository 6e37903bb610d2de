PYTHON ?= python3
# Clang before 15 cannot read the C++20 of libstdc++ 12.
CLANG_TIDY ?= clang-tidy-19
VENV := .venv
BIN := $(VENV)/bin
NATIVE_SOURCES := $(shell find include src cmake -type f) CMakeLists.txt
# Building outside pip's isolation lets a change recompile only the files that it touches.
IN_PLACE := --quiet --no-build-isolation --config-settings=build-dir=build/python
# For these, clang-tidy borrows the flags of some other file.
OUTSIDE_THE_BUILD = $(shell git ls-files '*.cpp' ':!src' ':!tests/cpp/*_test.cpp')
PUBLIC_HEADERS := "--extra-arg=-I$(CURDIR)/include"
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: run test report setup wheel dist lint clean

run: setup
	$(BIN)/python examples/tour.py

test: setup
	$(BIN)/python -m pytest -n auto --dist worksteal

# PyTorch brings Triton, and the benchmarks compare with both.
report: setup
	$(BIN)/pip install --quiet torch
	$(BIN)/python -m benchmarks.card_report

setup: $(VENV)/installed

$(VENV)/tools:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet scikit-build-core nanobind cmake ninja
	touch $@

$(VENV)/installed: $(VENV)/tools pyproject.toml $(NATIVE_SOURCES)
	@echo "Building Despina; the first time takes a few minutes."
	$(BIN)/pip install $(IN_PLACE) --editable '.[test]'
	touch $@

# With a fixed date, the same sources give the same wheel.
wheel: export SOURCE_DATE_EPOCH ?= 315532800
wheel: setup
	$(BIN)/pip wheel $(IN_PLACE) --no-deps --wheel-dir dist .

# What is published: the sdist, and manylinux wheels for x86-64 and aarch64.
dist: $(VENV)/tools
	$(BIN)/pip install --quiet auditwheel build wheel
	$(BIN)/python -m release $(WHEELS)

lint: setup
	$(BIN)/pip install --quiet ruff mypy
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	git ls-files '*.h' '*.c' '*.cpp' | xargs clang-format --dry-run --Werror
	$(BIN)/cmake -S . -B build/lint --log-level=WARNING -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON \
	  -DDESPINA_PYTHON=ON -DDESPINA_TESTS=ON -DPython_EXECUTABLE="$(CURDIR)/$(BIN)/python"
	run-$(CLANG_TIDY) -quiet -j $$(nproc) -p build/lint '^(?!.*/nanobind/src/)'
	$(CLANG_TIDY) --quiet -p build/lint $(PUBLIC_HEADERS) $(OUTSIDE_THE_BUILD)

clean:
	rm -rf build dist $(VENV)
