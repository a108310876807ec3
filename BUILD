package(default_visibility = ["//visibility:public"])

# CI runs only these under Bazel: one needs the builders' data, and one the kernels.
PACKAGING_TESTS = [
    "tests/kernels/render_test.py",
    "tests/scripts/samples_test.py",
]

# The kernels. They look up TensorFlow's functions when they are loaded, so they link none.
cc_binary(
    name = "tfext/kernels/_compiled.so",
    srcs = glob([
        "tfext/kernels/native/**/*.c",
        "tfext/kernels/native/**/*.h",
    ]),
    copts = [
        "-O3",
        "-ffp-contract=off",
        "-fvisibility=hidden",
    ],
    linkopts = [
        "-ldl",
        "-ljpeg",
        "-lm",
    ],
    local_defines = ["TFEXT_JPEG"],
    linkshared = True,
)

py_library(
    name = "library",
    srcs = glob([
        "builders/**/*.py",
        "tfext/**/*.py",
    ]),
    data = [":tfext/kernels/_compiled.so"] + glob([
        "builders/*/*.bib",
        "builders/*/*.md",
        "builders/*/*.tsv",
        "builders/*/*.txt",
        "tfext/**/*.txt",
    ]),
    imports = ["."],
)

# bazel run //:demo, //:show and so on; //:main is the `tfext` command itself.
[
    py_binary(
        name = script[len("tfext/scripts/"):-len(".py")],
        srcs = [script],
        legacy_create_init = False,
        main = script,
        deps = [":library"],
    )
    for script in glob(
        ["tfext/scripts/*.py"],
        exclude = ["tfext/scripts/__init__.py"],
    )
]

[
    py_test(
        name = test[len("tests/"):-len(".py")].replace("/", "_"),
        size = "medium",
        timeout = "long",
        srcs = glob(["tests/**/*.py"]),  # Some tests import others.
        data = ["CHANGELOG.md", "README.md"] + glob([
            "benchmarks/**/*.md",
            "benchmarks/**/*.py",
            "docs/**/*.jpg",
            "docs/**/*.md",
            "docs/**/*.png",
            "docs/*.svg",
            "docs/tools/*.py",
            "examples/*.py",
        ]),
        legacy_create_init = False,
        main = test,
        tags = ["packaging"] if test in PACKAGING_TESTS else [],
        deps = [":library"],
    )
    for test in glob(["tests/**/*_test.py"])
]
