"""Reads WebDataset shards, which are tar files, in place as `tfext.Tar`.

A tar file has no table of contents, so each shard is scanned once and the position of every member
is kept in an index. After that, reading a record is a few range reads, in any order. A compressed
shard cannot seek, and is read from its start.

    members.py     scans a shard for its index: the name and byte range of each member.
    grouping.py    groups the members into records by their names, and names the fields.
    parsed.py      infers the fields of .json and .npy members.
    webdataset.py  `Tar`, the public source, which puts these together.

An index that is stored beside a shard may be out of date. So opening compares it with the shard's
end, and each read compares the member's header and first bytes with a checksum in the index. So do
`column` and `filter`, for the keys and labels that they take from it.
"""
