"""TFRecord files, read with random access and written as shards.

A TFRecord file is a chain of records with no table of contents, so TensorFlow reads it only from
the start. Here each file is scanned once for an index of its records' offsets and checksums. Any
record can then be fetched as one range of bytes, and is checked against the index as it is read.

Reading, from the bytes upwards:

    framing.py    scans a file for its index
    payloads.py   a source of the records as bytes, which TFDS datasets use too
    parsing.py    parses features from those bytes, and reports a bad record without raising
    sample.py     what a file's first records show of its features, and the schema that implies
    schema.py     `Schema`: the columns, with their types and shapes
    columns.py    turns features into a schema's columns
    deeplab2.py   the same for DeepLab2's records of video frames, which it also writes
    records.py    `Records`, the source that puts these together

Writing:

    ragged.py          turns ragged fields into plain columns, and back
    columns.py         turns columns back into a `tf.train.Example`
    writing.py         writes shards, each with its index, so that a kill cannot mix two runs
    manifest.py        the roles, class names and facts that `tfext preprocess` stores beside them
    output_folder.py   where the splits lie in what was written, and whether it was finished
"""
