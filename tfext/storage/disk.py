"""Local disks and mounts, and the other file systems that TensorFlow has, such as ram://."""

import errno
import os
import stat

import tensorflow as tf

from tfext.storage.store import Child, Stamp, Stat, Store


class Disk(Store):
    def stat(self, path: str) -> Stat | None:
        try:
            found = os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        # A copy can keep its size and mtime, but not its ctime.
        history = found.st_ctime_ns, found.st_ino
        return None if stat.S_ISDIR(found.st_mode) else Stat(_stamp(found), history)

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(path)

    def entries(self, folder: str) -> list[Child]:
        with os.scandir(folder) as found:
            return [Child(each.name, each.is_dir(), each.is_symlink()) for each in found]

    def read(self, path: str, start: int, length: int, stamp: Stamp | None) -> bytes:
        with open(path, "rb") as file:
            if start:
                file.seek(start)
            content = file.read(length)
            if stamp:
                stamp.verify(path, _stamp(os.fstat(file.fileno())))
            return content

    def put(self, draft: str, path: str) -> None:
        os.replace(draft, path)

    def remove(self, path: str) -> None:
        os.remove(path)


class GFile(Store):
    def stat(self, path: str) -> Stat | None:
        if not tf.io.gfile.exists(path) or self.is_folder(path):
            return None
        found = tf.io.gfile.stat(path)
        return Stat(Stamp(found.length, found.mtime_nsec))

    def is_folder(self, path: str) -> bool:
        return tf.io.gfile.isdir(path)

    def entries(self, folder: str) -> list[Child]:
        names = (name.rstrip("/") for name in tf.io.gfile.listdir(folder))
        return [Child(name, self.is_folder(os.path.join(folder, name))) for name in names]

    def read(self, path: str, start: int, length: int, stamp: Stamp | None) -> bytes:
        if (now := self.stat(path)) is None:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
        (stamp or now.stamp).verify(path, now.stamp)
        with tf.io.gfile.GFile(path, "rb") as file:
            file.seek(start)
            return file.read(length)

    def put(self, draft: str, path: str) -> None:
        tf.io.gfile.makedirs(os.path.dirname(path))
        tf.io.gfile.copy(draft, path, overwrite=True)

    def remove(self, path: str) -> None:
        tf.io.gfile.remove(path)


def _stamp(found: os.stat_result) -> Stamp:
    return Stamp(found.st_size, found.st_mtime_ns)
