PYTHON ?= python3
BIN := .venv/bin
KERNELS := $(wildcard tfext/kernels/*.[ch])

.PHONY: demo test lint asan bazel bench

demo: .venv/installed
	$(BIN)/tfext demo

test: .venv/installed
	$(BIN)/pytest -q -n auto --maxprocesses=8 --dist=worksteal

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy tfext builders setup.py
	MYPYPATH=benchmarks:examples $(BIN)/mypy benchmarks examples

# The kernels' tests under AddressSanitizer and UBSan, on the AVX2 loops and on the portable ones.
asan: .venv/installed
	mkdir -p .build
	for variant in -UTFEXT_PORTABLE -DTFEXT_PORTABLE; do \
	  $(CC) -O2 -g -Wall -Wextra -Werror -ffp-contract=off -fsanitize=address,undefined \
	    -fno-sanitize-recover=all $$variant -shared -fPIC $(filter %.c,$(KERNELS)) -lm \
	    -o .build/sanitized.so && \
	  LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so)" \
	    ASAN_OPTIONS=detect_leaks=0:alloc_dealloc_mismatch=0:new_delete_type_mismatch=0 \
	    TFEXT_KERNELS=.build/sanitized.so $(BIN)/python -m tests.kernels.render_test || exit 1; \
	done

bazel: .venv/installed
	PATH="$(CURDIR)/$(BIN):$$PATH" bazel test //...

# make bench DATA=folder [CHECKOUTS=deeplab2,vision_transformer] [FLAGS=--rows=eval]
bench: DATA ?= $(TFEXT_TEST_DATA)
bench: .venv/installed .venv-peers/installed
	$(BIN)/python benchmarks/run.py --data="$(DATA)" --checkouts="$(CHECKOUTS)" \
	  --peers_python=.venv-peers/bin/python --chart=docs/speed.png $(FLAGS)
	$(BIN)/python benchmarks/loading.py --data="$(DATA)"

.venv/installed: setup.py pyproject.toml $(KERNELS)
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

# A peer that has no wheel here is reported by the benchmark, and does not stop it.
.venv-peers/installed:
	$(PYTHON) -m venv .venv-peers
	-.venv-peers/bin/pip install --quiet numpy nvidia-dali-cuda120
	-.venv-peers/bin/pip install --quiet mindspore
	touch $@
