"""Sources: datasets as numbered records that can be read in any order.

A source knows how many records it has and how to read any of them inside a graph. That is all.
Shuffling, shards, batches, resuming and error handling belong to `tfext.load`, which decides
which record numbers to ask for. So every source gets all of them, a user's source included.

A record becomes an example in two steps. `read` takes a vector of record numbers, and runs on
threads that may wait for storage. `example` finishes one row of its result, and runs on the
threads that compute. Neither raises on a bad record. They report it through their context, so
that the loader can name the record, and then raise or skip.

The base:

    source.py     `Source`, and its slices, filters and columns
    filtering.py  how `filter` runs its predicate
    holdout.py    which records `train_test_split` holds out
    label_vectors.py  whether vectors of labels are multi-hot
    facts.py      `Facts`: the optional things that a source may say of itself
    reading.py    the context of `read`, and how `read` leaves work to `example`
    listed.py     `Listed`, the base of sources whose records have files of their own

The kinds of source, one to a file or folder:

    folder.py, mask_folder.py, frame_folder.py    folders of images
    detection/, table/, tar/, tfrecord/, video/   annotations, tables, archives and videos
    tfds.py, sequence.py                          TFDS datasets and Python sequences
    mix.py, clips.py                              sources that are made of other sources

The other files each do one job that several kinds share. The main ones:

    splits.py, shards.py          which folders and files are splits, and which are shards
    image_patterns.py             the images of a folder that a pattern matches
    pairing.py, unpaired.py       which caption, mask or annotation file belongs to an image
    classes.py, class_files.py    class names, from subfolders and from files
    index.py                      the index of a file of records, and when it is out of date
    description.py                what a stored copy keeps of a source, with stored_roles.py
    chats.py, sequence_chats.py   chats and their lists of images, in tables and sequences
    sizes.py, list_sizes.py       the sizes of each record's images, from their headers
    transcoded.py                 .npy and JSON files as tensors

Which kind lies at a given path is decided in `tfext.opening`.
"""
