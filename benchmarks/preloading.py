"""Compiles the C files of this folder, which the benchmarks preload into their processes."""

import subprocess
from pathlib import Path


def compile_library(name: str, folder: Path) -> Path:
    """Compiles `name`.c into `folder`, and returns the path to put in LD_PRELOAD."""
    source, library = Path(__file__).with_name(f"{name}.c"), folder / f"{name}.so"
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", library, "-ldl"], check=True)
    return library
