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
# TensorFlow 2.21 exports an older libcurl of its own, after which pycurl cannot be imported.
CURL = ["pycurl>=7.49", "tensorflow>=2.22"]
# `.ci/installs` runs tfext with these, and with `install_requires`, at exactly their lower bounds.
EXTRAS = {
    "cloud": [*CURL, "azure-identity>=1.27.1", "boto3>=1.34", "google-auth>=2.50", "obstore>=0.12"],
    "coco": ["pycocotools>=2.0.8"],
    "hf": [*CURL, "huggingface_hub>=0.34", "jinja2>=3.1.6", "tokenizers>=0.21,<1"],
    "video": ["av>=18.1"],
}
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
        "absl-py>=2.1",
        "braceexpand>=0.1.7",
        "deflate>=0.7",  # For the libdeflate in it.
        "defusedxml>=0.7.1",
        "google-crc32c>=1.6",
        "numpy>=2.0",  # TensorFlow 2.22 allows 1.26, but crashes with it.
        "pillow>=11.3",  # Older ones read no AVIF.
        "pyarrow>=18",
        "pyyaml>=6.0.2",
        "requests>=2.32.4",
        "scipy>=1.14.1",
        "tensorflow>=2.21,<2.23",
        "tensorflow-datasets>=4.9.10,<4.10",
        f"tensorflow-text>=2.21.1; {HAS_TF_TEXT_WHEEL}",  # 2.21.0 cannot be imported.
        "tqdm>=4.66",
        # `tfds build` imports these, but TFDS does not declare them.
        "apache-beam>=2.69",
        "importlib_resources>=6.4",
        "mlcroissant>=1.0.22",
    ],
    extras_require={
        **EXTRAS,
        "dev": [
            *sorted(set().union(*EXTRAS.values())),
            "auditwheel>=6.8.2; sys_platform == 'linux'",
            "build>=1.6.1",
            "dill>=0.4.1",
            "import-linter>=2.18",
            "matplotlib>=3.11.2",
            "mypy>=2.5",
            "patchelf>=0.19.3; sys_platform == 'linux'",
            "pillow>=13",  # The oracle of resizing, whose order of passes changed then.
            "psutil>=7.2.2",
            "pytest>=9.2",
            "pytest-xdist>=3.9",
            "ruff>=0.17.8",
            "sentencepiece>=0.2.3",
            "tifffile>=2026.3.3",
            "types-defusedxml>=0.7.0.20260504",
            "types-pyyaml>=6.0.12.20261229",
            "uv>=0.14",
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
