"""Turns sources into a standard TFDS dataset, which TFDS reads without tfext.

The aim is that `tfds.load` and `tfext.load` both give what `tfext.load` gives for the source. So a
build reads its examples through `load`, decodes every image file, and compares the result with
what TFDS would decode. What TFDS's features cannot say, such as a field's role, is stored in the
dataset's metadata. `sources/tfds_manifest.py` defines that part, and restores it for `tfext.load`.

    builder.py     `SourceBuilder`, the base of a user's builder, and `build` for `tfext build`
    splits.py      which sources are built, and under which names
    fields.py      what fields the splits have, and their examples with each image file decoded
    features.py    the TFDS feature of each field, and each example as a serialized record
    images.py      keeps an image file that TFDS reads correctly, and encodes any other as a PNG
    shards.py      writes records in their order, a shard at a time

What all of tfext's builders share is in `sources/tfds_builder.py`.
"""
