"""The stores for local disks and mounts, and for TensorFlow's own file systems."""

import errno
import os
import stat

import tensorflow as tf

from tfext.storage.store import Child, Stamp, Stat, Store


class Disk(Store):
    """Any path that the operating system can open."""

    def stat(self, path: str) -> Stat | None:
        try:
            status = os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        if stat.S_ISDIR(status.st_mode):
            return None
        # A copy can keep its size and mtime, but not its ctime.
        return Stat(_stamp_of(status), history=(status.st_ctime_ns, status.st_ino))

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(path)

    def list_folder(self, folder: str) -> list[Child]:
        with os.scandir(folder) as entries:
            return [Child(entry.name, entry.is_dir(), entry.is_symlink()) for entry in entries]

    def read(self, path: str, start: int, length: int, stamp: Stamp | None) -> bytes:
        with open(path, "rb") as file:
            if start:
                file.seek(start)
            content = file.read(length)
            if stamp:
                stamp.verify(path, _stamp_of(os.fstat(file.fileno())))
            return content

    def put(self, draft: str, path: str) -> None:
        os.replace(draft, path)

    def remove(self, path: str) -> None:
        os.remove(path)


class GFile(Store):
    """A file system that is registered with `tf.io.gfile`, such as ram://."""

    def stat(self, path: str) -> Stat | None:
        if not tf.io.gfile.exists(path) or self.is_folder(path):
            return None
        status = tf.io.gfile.stat(path)
        return Stat(Stamp(status.length, status.mtime_nsec))

    def is_folder(self, path: str) -> bool:
        return tf.io.gfile.isdir(path)

    def list_folder(self, folder: str) -> list[Child]:
        names = (name.rstrip("/") for name in tf.io.gfile.listdir(folder))
        return [Child(name, self.is_folder(os.path.join(folder, name))) for name in names]

    def read(self, path: str, start: int, length: int, stamp: Stamp | None) -> bytes:
        current = self.stat(path)
        if current is None:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
        if stamp:
            stamp.verify(path, current.stamp)
        with tf.io.gfile.GFile(path, "rb") as file:
            file.seek(start)
            return file.read(length)

    def put(self, draft: str, path: str) -> None:
        tf.io.gfile.makedirs(os.path.dirname(path))
        tf.io.gfile.copy(draft, path, overwrite=True)

    def remove(self, path: str) -> None:
        tf.io.gfile.remove(path)


def _stamp_of(status: os.stat_result) -> Stamp:
    return Stamp(status.st_size, status.st_mtime_ns)
