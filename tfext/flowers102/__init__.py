"""Reads the files of the Oxford Flowers102 dataset. This package is private to tfext.

The dataset has photos in jpg/, their labels in imagelabels.mat and the splits in setid.mat.
Optionally, segmim/ has a copy of each photo with its background painted blue.

    layout.py   finds those files, packed or unpacked, and lists each split's photos
    photos.py   reads one photo as an example, with its mask, for the TFDS builder and `tfext check`
    source.py   a source that reads an unpacked folder in place
"""
