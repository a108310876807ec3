"""Reads WebDataset shards, which are tar files, in place as `tfext.Tar`.

A tar file has no table of contents, so each shard is scanned once and the position of every member
is kept in an index. After that, reading a record is a few range reads, in any order. A compressed
shard cannot seek, and is read from its start.

    members.py     scans a shard for its index: the name and byte range of each member.
    grouping.py    groups the members into records by their names, and names the fields.
    parsed.py      turns .json and .npy members into tensors.
    webdataset.py  `Tar`, the public source, which puts these together.

Each read compares the member's header and first bytes with a checksum in the index, so an index
that is out of date gives an error and not the bytes of another member.
"""
