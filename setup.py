"""Packages tfext and compiles its kernels, where there is a compiler."""

import runpy
import tempfile
from pathlib import Path

from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CCompilerError

KERNELS = Path("tfext/kernels/native")
HAS_TF_TEXT_WHEEL = (
    "(sys_platform == 'linux' and platform_machine in 'x86_64 aarch64')"
    " or (sys_platform == 'darwin' and platform_machine == 'arm64')"
)
BUCKETS = ["azure-identity>=1.27.1", "boto3>=1.34", "google-auth>=2.50", "obstore>=0.12"]
# It links only with libjpeg-turbo, since the original libjpeg cannot skip rows.
JPEG_PROBE = """
#include <stdio.h>
#include <jpeglib.h>
int main() { return jpeg_skip_scanlines(0, 0); }
"""


class BuildKernels(build_ext):
    """Links the system's libjpeg-turbo, and does without it where there is none."""

    def build_extension(self, extension: Extension) -> None:
        if self._has_libjpeg_turbo():
            extension.libraries.append("jpeg")
            extension.define_macros.append(("TFEXT_JPEG", None))
        super().build_extension(extension)

    def _has_libjpeg_turbo(self) -> bool:
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "probe.c")
            source.write_text(JPEG_PROBE)
            try:
                objects = self.compiler.compile([str(source)], folder)
                self.compiler.link_executable(objects, "probe", folder, libraries=["jpeg"])
            except CCompilerError:
                return False
        return True


setup(
    name="tfext",
    version=runpy.run_path("tfext/__init__.py")["__version__"],
    description="Fast, exact tf.data input pipelines for vision and image-text models",
    long_description=Path("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    python_requires=">=3.11,<3.14",
    packages=[
        *find_packages(include=["tfext", "tfext.*"]),
        "tfext.builders",
        *(f"tfext.builders.{name}" for name in find_packages("builders")),
    ],
    package_dir={"tfext.builders": "builders"},
    package_data={"": ["*.bib", "*.md", "*.tsv", "*.txt", "py.typed"]},
    install_requires=[
        "absl-py",
        "braceexpand",
        "deflate",  # For the libdeflate in it.
        "defusedxml",
        "google-crc32c",
        "numpy",
        "pillow",
        "pyarrow",
        "pyyaml",
        "requests",
        "scipy",
        "tensorflow>=2.21,<2.23",
        "tensorflow-datasets>=4.9.10,<4.10",
        f"tensorflow-text; {HAS_TF_TEXT_WHEEL}",
        "tqdm",
        # `tfds build` imports these, but TFDS does not declare them.
        "apache-beam",
        "importlib_resources",
        "mlcroissant",
    ],
    extras_require={
        "cloud": [*BUCKETS, "pycurl>=7.49"],
        "coco": ["pycocotools"],
        "hf": ["huggingface_hub>=0.25", "pycurl>=7.49", "tokenizers<1"],
        "video": ["av>=18.1"],
        "dev": [
            *BUCKETS,
            "auditwheel; sys_platform == 'linux'",
            "av>=18.1",
            "build",
            "dill",
            "huggingface_hub",
            "import-linter",
            "matplotlib",
            "mypy",
            "patchelf; sys_platform == 'linux'",
            "pillow>=13",  # The oracle of resizing, whose order of passes changed then.
            "psutil",
            "pycocotools",
            "pycurl>=7.49",
            "pytest",
            "pytest-xdist",
            "ruff",
            "sentencepiece",
            "tifffile",
            "tokenizers<1",
            "types-defusedxml",
            "types-pyyaml",
        ],
    },
    entry_points={"console_scripts": ["tfext = tfext.scripts.main:main"]},
    cmdclass={"build_ext": BuildKernels},
    ext_modules=[
        Extension(
            "tfext.kernels._compiled",
            sources=sorted(map(str, KERNELS.rglob("*.c"))),
            depends=sorted(map(str, KERNELS.rglob("*.h"))),
            # Unfused multiply-adds give the same bits on every processor.
            extra_compile_args=["-O3", "-ffp-contract=off", "-fvisibility=hidden"],
            libraries=["dl", "m"],
            py_limited_api=True,
            optional=True,
        )
    ],
    options={
        "build": {"build_base": ".build"},  # build/ is BUILD on a case-insensitive disk.
        "bdist_wheel": {"py_limited_api": "cp311"},
    },
)
