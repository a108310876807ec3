"""`facts.record_bytes` of sources of listed files, and the block order that must not follow it."""

import os
from unittest import mock

import tfext
from tests import servers, support
from tfext import storage
from tfext.sources import file_sizes


def files_of_size(names, size):
    return support.tree(dict.fromkeys(names, bytes(size)))


def block_order(source):
    dataset = tfext.load(source, preprocess=None, shuffle="buffer", seed=1, batch_size=6)
    frame_ids = next(iter(dataset))["frame_id"].numpy()
    return frame_ids.reshape(6, -1)[:, 0].tolist()


class RecordBytesTest(support.TestCase):
    def test_all_the_files_of_a_record_count(self):
        images = files_of_size(["a.png", "b.png"], 3000)
        masks = files_of_size(["a.png", "b.png"], 500)
        (images / "a.csv").write_text("path\na.png\nb.png\n")
        table = tfext.Table(images / "a.csv", files={"image": "path"})
        self.assertEqual(table.facts.record_bytes, 3000)
        self.assertEqual(tfext.MaskFolder(images, masks).facts.record_bytes, 3500)

    def test_wrappers_pass_it_on_and_nothing_is_measured_before_it_is_needed(self):
        large = files_of_size([f"video/{frame}.png" for frame in range(4)], 5000)
        small = files_of_size(["video/0.png"], 10)
        measure = self.enter_context(mock.patch.object(file_sizes, "_size", wraps=file_sizes._size))
        part = tfext.Folder(large)[1:]
        clips = tfext.Clips(large, 3)
        mix = tfext.Mix([tfext.Folder(small), part])
        measure.assert_not_called()
        self.assertEqual(part.facts.record_bytes, 5000)
        self.assertEqual(clips.facts.record_bytes, 15000)
        self.assertEqual(mix.facts.record_bytes, 5000)

    def test_the_sample_is_bounded_and_spread_over_the_records(self):
        root = support.tree({f"{n:03}.png": bytes(100 if n < 160 else 300) for n in range(320)})
        folder = tfext.Folder(root)
        with mock.patch.object(storage, "stat", wraps=storage.stat) as stat:
            self.assertEqual(folder.facts.record_bytes, 200)
            self.assertEqual(folder[:9].facts.record_bytes, 200)
        self.assertEqual(stat.call_count, file_sizes.SAMPLE_RECORDS)

    def test_missing_files_are_left_out(self):
        root = files_of_size(["a.png", "b.png"], 700)
        one_missing, all_missing = tfext.Folder(root), tfext.Folder(root)
        os.remove(root / "a.png")
        self.assertEqual(one_missing.facts.record_bytes, 700)
        os.remove(root / "b.png")
        self.assertEqual(all_missing.facts.record_bytes, tfext.Facts().record_bytes)

    def test_signed_urls(self):
        with servers.Web(files_of_size(["a.png"], 900)) as server:
            server.query = "signature=1"
            urls = [f"{server.url}/{name}?{server.query}" for name in ("a.png", "absent.png")]
            table = tfext.Table({"url": urls}, files={"image": "url"})
            self.assertEqual(server.busiest, 0)
            self.assertEqual(table.facts.record_bytes, 900)


class BlockOrderTest(support.TestCase):
    def test_it_does_not_depend_on_the_sizes_of_the_files(self):
        root = files_of_size([f"video/{frame}.png" for frame in range(1200)], 1)
        clips = tfext.Clips(root, 3)
        frames = clips.source
        self.assertEqual(block_order(frames), [36, 174, 44, 1010, 639, 1083])
        self.assertEqual(block_order(frames[100:]), [45, 264, 53, 1100, 729, 1173])
        self.assertEqual(block_order(clips), [378, 217, 207, 1172, 687, 327])

    def test_a_size_that_a_wrapper_states_decides_it(self):
        facts = tfext.Folder(files_of_size(["a.png"], 1)).facts
        self.assertEqual(facts.replace(labels=()).block_record_bytes, 2**17)
        self.assertIsNone(facts.replace(record_bytes=64).block_record_bytes)


if __name__ == "__main__":
    support.main()
