"""Makes `import tfext.builders` work in a checkout of the repository.

The TFDS builders live in the top-level folder builders/, which an installation maps to the package
`tfext.builders`. In a checkout this file is imported instead, and replaces itself with that folder.
"""

import importlib.util
import sys
from pathlib import Path

_spec = importlib.util.spec_from_file_location(
    __name__, Path(__file__).parent.parent / "builders" / "__init__.py"
)
assert _spec is not None and _spec.loader is not None
sys.modules[__name__] = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(sys.modules[__name__])
