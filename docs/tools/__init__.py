"""The tools that turn the docstrings into the reference, and the manual into a site.

`make api` runs reference.py, which writes docs/reference/. It uses these files:

    docstrings.py    Splits a docstring into its sections, and turns its text into Markdown.
    entries.py       Describes one public function or class.
    op_families.py   Groups the ops, and says what the ops of a family have in common.

`make docs` runs Sphinx with conf.py and style.css.
"""
