"""Tests that no index or cached value outlives the content or the options that it came from."""

import gzip
import os
import tarfile
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import tensorflow as tf
from absl.testing import parameterized

import tfext
from tests import servers, support
from tfext import storage
from tfext.common import cache
from tfext.sources import index
from tfext.sources.tar import members
from tfext.storage import parquet


def labelled(labels):
    """Returns the members of a tar file with a record for each label."""
    return [(f"{n}.cls", b"%d" % label) for n, label in enumerate(labels)]


def tar_bytes(files):
    return support.write_tar(support.folder() / "a.tar", files).read_bytes()


def indexed_tar(files, name="a.tar", mode="w"):
    path = support.write_tar(support.folder() / name, files, mode)
    members.TAR.store([str(path)])
    return path


def no_scan():
    return mock.patch.object(members, "_IndexBuilder", side_effect=AssertionError)


class StoredIndexTest(support.TestCase):
    @parameterized.parameters(([0] * 9,), ([0] * 3,), ([0] * 5 + [7],))
    def test_a_changed_end_is_scanned_again(self, labels):
        path = indexed_tar(labelled([0] * 6))
        size = path.stat().st_size
        support.write_tar(path, labelled(labels))
        self.assertEqual(path.stat().st_size, size)
        self.assertEqual(tfext.Tar(path).column("label").tolist(), labels)

    def test_column_and_filter_check_the_members_whose_values_they_use(self):
        images = [(f"{n}.jpg", bytes(999)) for n in range(3)]
        path = indexed_tar(images + labelled([0, 0, 0]))
        with no_scan():
            self.assertLen(tfext.Tar(path).filter(lambda row: row["label"] == 0), 3)
        support.write_tar(path, images + labelled([0, 1, 0]))
        source = tfext.Tar(path)
        message = "a.tar, 1: does not fit its index.*tfext index"
        with self.assertRaisesRegex(ValueError, message):
            source[1:].column("label")
        with self.assertRaisesRegex(ValueError, message):
            source.filter(lambda row: row["label"] == 0)
        self.assertLen(source.filter(lambda row: row["key"] == "2"), 1)

        support.write_tar(path, [("9.jpg", bytes(999)), *images[1:], *labelled([0, 0, 0])])
        with self.assertRaisesRegex(ValueError, "a.tar, 0: does not fit its index"):
            tfext.Tar(path).column("key")
        with self.assertRaisesRegex(OSError, "a.tar: the file has changed"):
            source.column("key")

    def test_opening_reads_only_the_end_even_after_links_and_folders(self):
        path = support.write_tar(support.folder() / "a.tar", labelled(range(500)))
        link, folder = tarfile.TarInfo("link.cls"), tarfile.TarInfo("empty")
        link.type, link.linkname, folder.type = tarfile.SYMTYPE, "3.cls", tarfile.DIRTYPE
        with tarfile.open(path, "a") as archive:
            archive.addfile(link)
            archive.addfile(folder)
        members.TAR.store([str(path)])
        with no_scan(), mock.patch.object(storage.reading, "read", wraps=storage.read) as read:
            source = tfext.Tar(path)
        self.assertEqual(read.call_count, 1)
        self.assertEqual(source.column("label")[-1], 3)

    def test_a_compressed_file_is_known_by_its_last_bytes(self):
        path = support.folder() / "a.tar.gz"
        path.write_bytes(gzip.compress(tar_bytes(labelled([1, 2])), compresslevel=0))
        members.TAR.store([str(path)])
        with no_scan():
            self.assertEqual(tfext.Tar(path).column("label").tolist(), [1, 2])
        path.write_bytes(gzip.compress(tar_bytes(labelled([1, 2, 3])), compresslevel=0))
        self.assertEqual(tfext.Tar(path).column("label").tolist(), [1, 2, 3])

    def test_an_index_of_only_the_first_of_two_joined_files_is_passed_over(self):
        path = indexed_tar(labelled([1, 2]))
        path.write_bytes(path.read_bytes() * 2)
        index_path = index.index_path(str(path))
        arrays = dict(np.load(index_path)) | {"size": path.stat().st_size}
        with open(index_path, "wb") as file:
            np.savez(file, **arrays)
        with self.assertRaisesRegex(ValueError, "more data follows"):
            tfext.Tar(path)

    def test_the_index_of_a_release_needs_no_scan(self):
        with no_scan():
            source = tfext.Tar(self.real("released/3b51a4e/indexed_tar"))
            self.assertLen(source.column("key"), len(source))


class DamagedTarTest(support.TestCase):
    def open_bytes(self, content, name="a.tar"):
        return tfext.Tar(support.tree({name: bytes(content)}) / name)

    def test_no_member_is_lost_behind_zeros(self):
        whole = tar_bytes(labelled(range(100)))
        middle = 50 * 1024
        with self.assertRaisesRegex(ValueError, "a.tar: .*more data follows.*joined with cat"):
            self.open_bytes(whole + whole)
        with self.assertRaisesRegex(ValueError, "ends at byte 51,200.*damaged there"):
            self.open_bytes(whole[:middle] + bytes(4096) + whole[middle + 4096 :])
        with self.assertRaisesRegex(ValueError, "a.tar: from byte 51,200 on.*unfinished download"):
            self.open_bytes(whole[:middle].ljust(len(whole), b"\0"))

    def test_the_padding_of_gnu_tar_with_a_large_blocking_factor(self):
        content = tar_bytes(labelled(range(3))).ljust(2048 * 512, b"\0")  # tar -b 2048
        self.assertLen(self.open_bytes(content), 3)

    def test_a_flipped_byte_is_found_behind_long_padding(self):
        whole = tar_bytes([("a.txt", b"caption")]) + bytes(3_000_000)
        content = gzip.compress(whole, compresslevel=0)
        self.assertLen(self.open_bytes(content, "a.tar.gz"), 1)
        with self.assertRaisesRegex(ValueError, "a.tar.gz: its gzip data is truncated or damaged"):
            self.open_bytes(content.replace(b"caption", b"captain"), "a.tar.gz")

    @parameterized.parameters(b"00000000089\0", b"-0000000001\0", b"not a size!!")
    def test_an_extended_header_with_an_invalid_size(self, size):
        content = bytearray(tar_bytes([("x" * 200 + ".txt", b"a")]))
        content[124:136] = size
        with self.assertRaisesRegex(
            ValueError, "a.tar: not a tar file.*byte 0 has an invalid size"
        ):
            self.open_bytes(content)


def write_parquet(path, label):
    """Writes a row whose bytes show its label. The file's size does not depend on that."""
    pa.parquet.write_table(pa.table({"data": [b"bytes of %d" % label], "label": [label]}), path)
    return path


def read_pairs(source, **options):
    return [(row["data"], row["label"]) for row in support.rows(tfext.load(source, **options))]


class ParquetCopyTest(support.TestCase):
    @parameterized.parameters(True, False)
    def test_old_labels_never_meet_new_bytes(self, native):
        path = write_parquet(support.folder() / "a.parquet", 1)
        old = tfext.load(tfext.Table(path), native=native, on_error="skip")
        write_parquet(path, 2)
        self.assertEqual(read_pairs(tfext.Table(path), native=native), [(b"bytes of 2", 2)])
        with self.assertFails("a.parquet, record 0: .*the table has changed.*open the table again"):
            support.rows(old)

    def test_a_damaged_copy_is_made_again(self):
        path = write_parquet(support.folder() / "a.parquet", 1)
        dataset = tfext.load(tfext.Table(path))
        with (
            mock.patch.object(parquet, "values", side_effect=AssertionError),
            mock.patch.object(cache, "_is_intact", side_effect=AssertionError),
        ):
            tfext.load(tfext.Table(path))

        copy = cache.place("column data", str(path))
        with open(copy, "rb") as file:
            support.flip_byte(copy, file.read().index(b"bytes of 1"))
        with self.assertFails("the copy is gone or damaged. Delete .*npz"):
            support.rows(dataset)
        self.assertEqual(read_pairs(tfext.Table(path)), [(b"bytes of 1", 1)])

    @support.slow
    def test_a_server_without_etags_and_a_change_within_a_second(self):
        root = support.folder()
        url = f"{self.enter_context(servers.Web(root, etags=False)).url}/a.parquet"
        write_parquet(root / "a.parquet", 1)
        old = tfext.Table(url)
        write_parquet(root / "a.parquet", 2)
        with self.assertFails("the file has changed"):
            read_pairs(old, shuffle="buffer")
        self.assertEqual(read_pairs(tfext.Table(url)), [(b"bytes of 2", 2)])

    def test_nothing_is_cached_of_a_server_that_states_no_version(self):
        root = support.folder()
        url = f"{self.enter_context(servers.Web(root, etags=False)).url}/a.parquet"
        for name in ("a", "b"):
            pa.parquet.write_table(pa.table({name: [1]}), root / "a.parquet")
            os.utime(root / "a.parquet", (0, 0))  # This date reads as none.
            self.assertEqual(list(tfext.Table(url).facts.columns), [name])


class CachedSizesTest(support.TestCase):
    def test_the_fields_of_a_tar_are_part_of_the_key(self):
        files = [
            ("a.png", support.encode(support.noise(4, 6, 3), "PNG")),
            ("a.jpeg", support.encode(support.noise(8, 9, 3))),
        ]
        path = support.write_tar(support.folder() / "a.tar", files)
        for extension, size in (("png", [4, 6]), ("jpeg", [8, 9])):
            source = tfext.Tar(path, fields={"image": extension})
            self.assertEqual([source.sizes().tolist(), source[:1].sizes().tolist()], [[size]] * 2)

    def test_the_schema_of_records_is_part_of_the_key(self):
        record = support.serialized(image=list(range(72)))
        path = support.write_records(support.folder() / "a.tfrecord", [record])
        for size in ([4, 6], [6, 4]):
            schema = {"columns": {"image": {"type": "uint8", "shape": [*size, 3]}}}
            self.assertEqual(tfext.Records(path, schema).sizes().tolist(), [size])

    def test_a_users_subclass_is_measured_each_time(self):
        class Blank(tfext.Folder):
            side = 0

            def example(self, row, context):
                return row | {"image": tf.zeros([self.side, self.side, 3], tf.uint8)}

        source = Blank(support.tree({"a.png": b""}))
        for side in (2, 3):
            source.side = side
            self.assertEqual(source[:1].sizes().tolist(), [[side, side]])


if __name__ == "__main__":
    support.main()
