"""Reads CSV, TSV, JSON, JSONL and Parquet files, or a dict of columns, as `tfext.Table`.

A table is read once, when it is opened, and kept in memory as one tensor for each column. Reading a
record is then a `tf.gather`. The exception is Parquet's columns of file contents, such as encoded
images, which stay on disk.

    rows.py       `Table`, the public source. It checks the arguments and serves the records.
    arrow.py      reads all the files of a table, checks that they agree, and joins their columns.
    delimited.py  parses one CSV or TSV file into a chunk of text columns.
    json_rows.py  parses one JSON or JSONL file into chunks of Arrow columns.
    cells.py      defines those chunks, and converts an Arrow column to a tensor.
    blobs.py      reads Parquet's columns of file contents on demand.
    links.py      reads the files that cells in those columns name instead of holding them.

Two more are for chats and their images:

    chat_columns.py  gives one type to a column whose rows differ in form.
    path_lists.py    finds the columns of images, and reads those with several paths in a row.

Where a file can be read in two ways, the result is an error that names the line and the argument
of `Table` that settles it.
"""
