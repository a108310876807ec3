"""Turns what a user names as a source (a path, a TFDS name, a dict, a list) into a `Source`.

`tfext.load`, `tfext.source` and the commands all come through here, so they agree on what a name
means. This package only recognises and dispatches. The reading is done by the sources themselves.

    find.py          the entry point: is it a path, data in memory, a source, or a TFDS name?
    kinds.py         for a path: which kind of dataset is there, and how is that kind opened?
    foreign.py       advice for files that tfext recognises but does not read, such as a .zip
    tfds_builds.py   TFDS datasets, by name or by folder, which are built first if need be

Only tfds_builds.py imports TFDS, which takes about a second, so it is imported only when needed.
"""
