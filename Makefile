PYTHON ?= python3
BIN := .venv/bin
PYTEST := pytest -q -n auto --dist=worksteal
KERNELS := $(wildcard tfext/kernels/native/*.[ch] tfext/kernels/native/jpeg/*.[ch])
CHECKED := -Wall -Wextra -Werror -ffp-contract=off -shared -fPIC $(filter %.c,$(KERNELS))
SANITIZED ?= tests.kernels.render_test tests.kernels.fuzz_test tests.kernels.passes_test \
  tests.kernels.batch_test tests.kernels.reader_test \
  tests.ops.colour_test tests.ops.models_test.PillowTest tests.ops.models_test.LayoutTest \
  tests.ops.boxes_test.WarpAndColourTest tests.ops.augment_test.RandaugTest tests.ops.augment_test.WarpTest \
  tests.ops.augment_test.MixupTest.test_fused_equals_fallback_equals_op_by_op_over_any_batched_dataset
KERNEL_TESTS ?= $(SANITIZED) tests.kernels.codecs_test tests.kernels.jpeg_test \
  tests.kernels.rare_files_test.WindowTest

# Hundreds of processes import tfext, and none should compile it again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: api docs demo test test-slow test-frameworks lint asan asan-avx2 asan-portable fuzz-jpeg \
  tsan clang cross wheel installs bazel bench

# Runs tfext on made-up data, with no download.
demo: .venv/installed
	$(BIN)/tfext demo

# Rewrites docs/reference/ from the docstrings.
api: .venv/installed
	$(BIN)/python -m docs.tools.reference

# Builds the manual as a site, and fails on a broken link. Open .build/site/index.html.
docs: .venv-docs/installed
	rm -rf .build/site
	.venv-docs/bin/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs/tools \
	  --doctree-dir .build/doctrees . .build/site

# The tests without `@support.slow`. One file also runs alone: python -m tests.storage.index_test
# With oneDNN, TensorFlow takes up to twice as long to start each of their datasets.
test: export TF_ENABLE_ONEDNN_OPTS ?= 0
test: .venv/installed
	$(BIN)/$(PYTEST) --maxprocesses=8 -m "not slow"

test-slow: .venv/installed
	$(BIN)/$(PYTEST) --maxprocesses=8 -m slow

# Compares with PyTorch, transformers and others, which get an environment of their own.
# PyTorch's idle threads would spin on the cores that the other workers need.
test-frameworks: export OMP_WAIT_POLICY := passive
test-frameworks: .venv-frameworks/installed
	.venv-frameworks/bin/$(PYTEST) --maxprocesses=4 tests/frameworks_test.py \
	  tests/compat/processors_test.py tests/compat/chat_processors_test.py \
	  tests/compat/detectors_test.py tests/keras_backends_test.py tests/engine/albumentations_test.py \
	  tests/torch_test.py tests/torch_trainers_test.py \
	  tests/compat/dense_processors_test.py tests/compat/model_labels_test.py \
	  tests/docs_test.py::FrameworkPagesTest tests/docs_migrating_test.py::FrameworksTest \
	  tests/sources/chats_test.py::ImagesTest::test_hugging_face \
	  tests/reference_test.py::ExamplesTest::test_examples_with_frameworks \
	  tests/builders/source_builder_test.py::BuilderTest::test_a_hugging_face_dataset_keeps_its_files

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy tfext builders setup.py
	MYPYPATH=benchmarks:examples $(BIN)/mypy benchmarks examples docs

# The kernels' tests under AddressSanitizer and UBSan, on the AVX2 loops and on the portable ones.
# TFEXT_FUZZ_TRIALS=200000 makes the parsers' run a long one.
asan: asan-avx2 asan-portable fuzz-jpeg
asan-portable: VARIANT := -DTFEXT_PORTABLE
asan-avx2 asan-portable: .venv/installed
	mkdir -p .build
	$(CC) $(CHECKED) -O2 -g -fsanitize=address,undefined -fno-sanitize-recover=all $(VARIANT) \
	  -DTFEXT_JPEG -ldl -lm -ljpeg -o .build/$@.so
	LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so)" \
	  ASAN_OPTIONS=detect_leaks=0:alloc_dealloc_mismatch=0:new_delete_type_mismatch=0 \
	  TFEXT_KERNELS=.build/$@.so $(BIN)/python -m unittest $(SANITIZED)

# Windows of JPEGs against libjpeg-turbo's whole images, under the same sanitizers. PHOTOS adds real
# files.
fuzz-jpeg: TRIALS ?= 20000
fuzz-jpeg: SEED ?= 0
fuzz-jpeg:
	mkdir -p .build
	$(CC) -Wall -Wextra -Werror -O2 -g -fsanitize=address,undefined -fno-sanitize-recover=all \
	  -DTFEXT_JPEG -Itfext/kernels/native tests/kernels/jpeg_fuzz.c \
	  $(wildcard tfext/kernels/native/jpeg/*.c) \
	  $(addprefix tfext/kernels/native/,avx2.c passes.c taps.c) -ljpeg -lm -o .build/jpeg_fuzz
	@.build/jpeg_fuzz $(SEED) $(TRIALS) $(PHOTOS)

# Several threads that render one batch, under ThreadSanitizer.
tsan:
	mkdir -p .build
	$(CC) -Wall -Wextra -Werror -O1 -g -fsanitize=thread -DTFEXT_JPEG -Itfext/kernels/native \
	  tests/kernels/batch_threads.c $(filter-out %/batch.c,$(filter %.c,$(KERNELS))) \
	  -ldl -lm -ljpeg -o .build/batch_threads
	.build/batch_threads

# The kernels' tests on a build by clang, with the flags of setup.py.
clang: CLANG ?= clang
clang: .venv/installed
	mkdir -p .build
	$(CLANG) $(CHECKED) -O3 -fvisibility=hidden -DTFEXT_JPEG -Wl,--no-undefined -ldl -lm -ljpeg \
	  -o .build/clang.so
	TFEXT_KERNELS=.build/clang.so $(BIN)/python -m unittest $(KERNEL_TESTS)

# Compiles the kernels for aarch64, with and without its CRC instructions. JPEG is the folder of
# libjpeg-turbo's headers.
cross: CROSS ?= aarch64-linux-gnu-gcc
cross: JPEG ?= /usr/include
cross:
	mkdir -p .build
	for arch in armv8-a armv8-a+crc; do \
	  $(CROSS) $(CHECKED) -O3 -march=$$arch -DTFEXT_JPEG -idirafter $(JPEG) \
	    -idirafter $(JPEG)/$$($(CC) -dumpmachine) -o .build/aarch64.so || exit 1; \
	done

# A manylinux wheel in dist/, with libjpeg-turbo in it.
wheel: .venv/installed
	rm -rf .build/wheel
	$(BIN)/python -m build --outdir .build/wheel . >/dev/null
	PATH="$(abspath $(BIN)):$$PATH" auditwheel repair --wheel-dir dist .build/wheel/*.whl

# Installs the last commit as users do, also with the lower bounds of setup.py, and runs it.
installs: .venv/installed
	.ci/installs

# Runs every test file under Bazel, with the packages of .venv.
bazel: BAZEL ?= bazel
bazel: .venv/installed
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BAZEL) test //... $(BAZEL_FLAGS)

# make bench DATA=folder [CHECKOUTS=deeplab2,vision_transformer,big_vision] [FLAGS=--rows=eval]
bench: DATA ?= $(TFEXT_TEST_DATA)
bench: .venv/installed .venv-peers/installed
	$(BIN)/python benchmarks/run.py --data="$(DATA)" --checkouts="$(CHECKOUTS)" \
	  --peers_python=.venv-peers/bin/python --chart=docs/speed.png $(FLAGS)
	$(BIN)/python benchmarks/loading.py --data="$(DATA)"
	$(BIN)/python benchmarks/opening.py
	$(BIN)/python benchmarks/slow_storage.py --data="$(DATA)" --peers_python=.venv-peers/bin/python

.venv/installed: setup.py pyproject.toml $(KERNELS)
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

# Python compiles the few files that the tests import sooner than pip compiles them all.
# KerasHub 0.32 does not import with Keras 3.16.
.venv-frameworks/installed: setup.py
	$(PYTHON) -m venv .venv-frameworks
	.venv-frameworks/bin/pip install --quiet --no-compile --editable '.[coco,hf]' pytest pytest-xdist \
	  albumentations datasets jax sentencepiece timm 'keras<3.16' keras-hub torch==2.14.1 \
	  torchvision==0.29.1 transformers ultralytics-opencv-headless webdataset accelerate lightning \
	  open_clip_torch
	touch $@

# The site is built from the Markdown files alone, so it needs neither tfext nor TensorFlow.
.venv-docs/installed:
	$(PYTHON) -m venv .venv-docs
	.venv-docs/bin/pip install --quiet --no-compile 'furo>=2025.12.19' 'myst-parser>=5.2' 'sphinx>=9'
	touch $@

# A peer that has no wheel here is reported by the benchmark, and does not stop it. FFCV
# compiles against OpenCV and TurboJPEG (Debian: pkg-config libopencv-dev libturbojpeg0-dev).
.venv-peers/installed:
	$(PYTHON) -m venv .venv-peers
	-.venv-peers/bin/pip install --quiet numpy torch==2.14.1 torchvision==0.29.1
	-.venv-peers/bin/pip install --quiet absl-py albumentations dataio-rs grain timm transformers webdataset
	-.venv-peers/bin/pip install --quiet torchcodec ultralytics-opencv-headless
	-.venv-peers/bin/pip install --quiet nvidia-dali-cuda120
	-.venv-peers/bin/pip install --quiet mindspore
	-.venv-peers/bin/pip install --quiet assertpy fastargs numba psutil pytorch_pfn_extras setuptools terminaltables tqdm wheel
	-.venv-peers/bin/pip install --quiet --no-deps --no-build-isolation ffcv==1.0.2
	touch $@
