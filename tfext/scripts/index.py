"""Stores an index beside each TFRecord or tar file, so that readers do not have to scan the file.

PATH is a file, a pattern or a folder, on a disk or in a bucket. Subfolders are searched too. `tfext
preprocess`, `tfext build_step_data` and tfext's builders write their own indexes.

Each index is a hidden file, `.tfext-<hash of the file's name>.index`, so a pattern such as
`train-*` does not match it. Copy or upload it together with the data. It is an .npz file that holds
its format's name and version. For a TFRecord file it takes 12 bytes for each record.

An outdated index never gives wrong data. If the file has another size, or a tar file has another
last member, tfext ignores the index and scans the file. It also checks each record that it reads
against the index, by its checksum or tar header. `column` and `filter` check the members whose keys
or labels they use. If one of these checks fails, run this command again.

Example:
  tfext index 's3://bucket/train-*'
"""

import os
from concurrent.futures import ThreadPoolExecutor

from tfext.scripts.support.command import Command, format_count

COMMAND = Command("index", __doc__, "PATH...")

_FILES_IN_FLIGHT = 32


@COMMAND.main
def main(*paths: str) -> None:
    from tfext import storage
    from tfext.common import progress
    from tfext.sources import shards
    from tfext.sources.tar.members import TAR
    from tfext.sources.tar.webdataset import is_tar
    from tfext.sources.tfrecord.framing import TFRECORD

    def is_indexable(path: str) -> bool:
        return is_tar(path) or ".tfrec" in os.path.basename(path).lower()

    def store_index(path: str) -> None:
        (TAR if is_tar(path) else TFRECORD).store([path])

    for path in map(storage.as_path, paths):
        storage.require_writable(path)
        files_below = storage.walk(path) if storage.is_folder(path) else []
        files = [file for file in files_below if is_indexable(file)]
        if not files:  # The path is a file or a pattern, or its files have other extensions.
            files = shards.expand([path])
        with ThreadPoolExecutor(_FILES_IN_FLIGHT) as pool:
            list(progress.track(pool.map(store_index, files), "files", len(files)))
        print(f"{path}: indexed {format_count(len(files), 'files')}")


if __name__ == "__main__":
    COMMAND.run()
