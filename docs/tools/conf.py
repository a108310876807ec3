"""The settings with which `make docs` builds the site.

Sphinx reads the pages where they are in the repository, so a relative link means the same here as
on GitHub. A link to a file that is no page, such as an example script, becomes a download. The
site loads nothing from another host.
"""

import runpy
import shutil
from pathlib import Path

from sphinx.application import Sphinx

ROOT = Path(__file__).parents[2]

# The sidebar. Sphinx fails on a page that is missing here.
NAVIGATION = {
    "Tutorials": ["tutorials/classifier", "tutorials/detection", "tutorials/step"],
    "Loading data": ["concepts", "sources", "inspecting", "datasets", "storage", "loading"],
    "Preprocessing": ["ops", "maps", "numpy", "recipes"],
    "Models and frameworks": ["keras", "pytorch", "jax", "models", "detectors", "chat", "step"],
    "Going further": ["scaling", "performance", "benchmarks", "migrating", "troubleshooting"],
    "Reference": [
        "reference/README",
        "reference/tfext",
        "reference/ops",
        "reference/roles",
        "reference/samplers",
        "reference/keras",
        "reference/torch",
        "reference/transformers",
        "reference/step",
        "reference/preprocess",
        "reference/vision",
        "reference/builders",
        "reference/commands",
    ],
    "Project": ["architecture", "../benchmarks/README", "../CHANGELOG"],
}

project = "tfext"
release = runpy.run_path(str(ROOT / "tfext/__init__.py"))["__version__"]

extensions = ["myst_parser"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "benchmarks/README.md", "docs/**.md"]
exclude_patterns = [".*", "bazel-*"]  # So that it does not search the environments for pages.
myst_heading_anchors = 4  # Headings get the anchors that GitHub gives them.
smartquotes = False  # They would turn "--flag" into a dash, and curl the quotes of "train".

html_theme = "furo"
html_title = f"tfext {release}"
html_static_path = ["style.css"]
html_css_files = ["style.css"]
html_show_copyright = False
html_show_sourcelink = False
html_use_index = False
html_theme_options: dict[str, list[str]] = {"top_of_page_buttons": []}


def add_navigation(app: Sphinx, page: str, text: list[str]) -> None:
    """Appends the sidebar's tables of contents to the README, which stays plain Markdown."""
    if page == root_doc:
        for caption, pages in NAVIGATION.items():
            paths = "\n".join(f"docs/{name}" for name in pages)
            text[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{paths}\n```\n"


def add_index_page(app: Sphinx, error: Exception | None) -> None:
    """Makes the README the page that a web server shows first."""
    if error is None:
        shutil.copy(app.outdir / f"{root_doc}.html", app.outdir / "index.html")


def setup(app: Sphinx) -> None:
    app.connect("source-read", add_navigation)
    app.connect("build-finished", add_index_page)
