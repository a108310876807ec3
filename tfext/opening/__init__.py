"""Turns what a user names as a source (a path, a TFDS name, a dict, a list) into a `Source`.

`tfext.load`, `tfext.source` and the commands all come through here, so they agree on what a name
means. This package only recognises and dispatches. The reading is done by the sources themselves.

    find.py           the entry point: is it a path, data in memory, a source, or a TFDS name?
    dataset_path.py   a path with the user's other arguments, and the listing that all kinds share
    kind.py           `Kind`: how one kind of dataset is recognised, opened and checked
    kinds/            the kinds, one short file each
    recognise.py      asks every kind, and has the one rule for a path that several of them claim
    foreign.py        says what is at a path that no kind claims, such as a .zip
    tfds_builds.py    TFDS datasets, by name or by folder, which are built first if need be
    tfds_metadata.py  local copies of the metadata of builds at a URL, for TFDS to choose from
    unknown_names.py  the error for a name that is neither a path nor a TFDS dataset

Only the last three import TFDS, which takes about a second, so they are imported only when needed.
"""
