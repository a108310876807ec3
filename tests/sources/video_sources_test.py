"""Tests of where `tfext.Videos` finds its videos, and of which frames and pixels it takes."""

import math
import os
import struct
from fractions import Fraction
from unittest import mock

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet
from absl.testing import parameterized

import tfext
from tests import servers, support
from tests.sources.video_test import decode_whole, load_clips, load_frame_ids, sample_video
from tests.videos import write
from tfext.sources.video import files


def make_folder(*names, texts=None):
    """Returns a folder with a video of 30 frames under each name, and with some text files."""
    contents = {name: text.encode() for name, text in (texts or {}).items()}
    return support.tree(dict.fromkeys(names, sample_video().read_bytes()) | contents)


def make_table(text, name="list.csv"):
    return make_folder("a.mp4", "b c/d e.mp4", texts={name: text}) / name


def load_fields(source, *keys):
    return [tuple(row[key] for key in keys) for row in load_clips(source)]


class FolderTest(support.TestCase):
    def test_the_metadata_of_a_hugging_face_video_folder(self):
        table = "file_name,text,start,end,video\nb.mp4,two,0.4,0.48,7\na.mp4,one,0,0.08,8\n"
        root = make_folder("a.mp4", "b.mp4", texts={"metadata.csv": table})
        rows = load_clips(tfext.Videos(root, 2))
        self.assertEqual(
            [(row["text"], row["video"], row["frame_id"].tolist()) for row in rows],
            [(b"one", 8, [0, 1]), (b"two", 7, [10, 11])],
        )
        self.assertCountEqual(
            load_clips(tfext.Videos(root, 2, metadata=False))[0], ["image", "frame_id", "file_name"]
        )

    def test_captions(self):
        root = make_folder("run/a.mp4", "walk/b.mp4", texts={"walk/b.txt": "two"})
        with self.assertRaisesRegex(ValueError, "a.mp4: it has no .txt"):
            tfext.Videos(root, 2)
        for unpaired, expected in [("drop", [(b"two", 1)]), ("keep", [(b"", 0), (b"two", 1)])]:
            source = tfext.Videos(root, 2, unpaired=unpaired)
            self.assertEqual(load_fields(source, "text", "label"), expected)
        self.assertLen(tfext.Videos(root, 2, ignore=".txt"), 2)

    def test_check_names_every_video_without_its_caption(self):
        root = make_folder("a.mp4", "b.mp4", "c.mp4", texts={"b.txt": "two"})
        output, code = support.run_command("check", root)
        self.assertRegex(output, "(?s)a.mp4: it has no .txt.*c.mp4: it has no .txt.*2 problems")
        self.assertEqual(code, 1)

    def test_videos_with_odd_extensions(self):
        root = make_folder("a.mp4", "a.m4a", "b.3gpp", "clip_12.5", texts={"run.log": "Done."})
        names = tfext.Videos(root, 2).column("file_name").tolist()
        self.assertEqual(names, [b"a.mp4", b"b.3gpp", b"clip_12.5"])

    def test_a_list_of_folders_includes_their_subfolders(self):
        root = make_folder("x/a.mp4", "x/more/b.mp4", "y/more/c.3gpp", texts={"z/a.txt": "None"})
        names = tfext.Videos([root / "x", root / "y"], 2).column("file_name").tolist()
        self.assertEqual(names, [b"a.mp4", b"b.mp4", b"c.3gpp"])
        with self.assertRaisesRegex(ValueError, "z: no file matches"):
            tfext.Videos([root / "x", root / "z"], 2)

    def test_a_video_without_an_extension(self):
        root = make_folder("run/a.mp4", "walk/b", texts={"notes/README": "Two videos."})
        source = tfext.Videos(root, 2)
        self.assertEqual(source.class_names, ["run", "walk"])
        self.assertEqual(load_fields(source, "file_name"), [(b"run/a.mp4",), (b"walk/b",)])

    def test_videos_beside_tar_files(self):
        root = make_folder("preview.mp4")
        support.write_tar(root / "a.tar", [(f"{n}.mp4", sample_video().read_bytes()) for n in "ab"])
        with self.assertRaisesRegex(ValueError, r"preview.mp4.*a.tar.*ignore='.tar'.* \*.tar"):
            tfext.Videos(root, 2)
        self.assertLen(tfext.Videos(root, 2, ignore=".tar"), 1)
        self.assertLen(tfext.Videos(root / "*.tar", 2), 2)

    def test_options_that_would_do_nothing_are_refused(self):
        for path in (sample_video(), make_table("a.mp4,0\n")):
            with self.assertRaisesRegex(ValueError, "class_names= is for a folder"):
                tfext.Videos(path, 2, class_names=["run"])


class TableTest(support.TestCase):
    @parameterized.named_parameters(
        ("numbers", "list.csv", "a.mp4,3\nb c/d e.mp4,1\n", [3, 1]),
        ("words", "list.csv", "a.mp4,run\nb c/d e.mp4,walk\n", [b"run", b"walk"]),
        ("excel", "list.csv", '\ufeff"a.mp4";3\r\n"b c\\d e.mp4";1\r\n', [3, 1]),
        ("mmaction2", "train_list.txt", "a.mp4 3\nb c/d e.mp4 1\n", [3, 1]),
        ("pytorchvideo", "train.csv", "a.mp4 3\nb c/d e.mp4 -1", [3, -1]),
        ("ucf101_test_list", "testlist01.txt", "a.mp4\r\nb c/d e.mp4\r\n", [None, None]),
    )
    def test_a_list_without_a_header(self, name, text, labels):
        rows = load_clips(tfext.Videos(make_table(text, name), 2))
        self.assertEqual([row["file_name"] for row in rows], [b"a.mp4", b"b c/d e.mp4"])
        self.assertEqual([row.get("label") for row in rows], labels)

    @parameterized.parameters(("a.mp4,30,4\n", ","), ("a.mp4 30 4\n", " "))
    def test_other_lists_need_a_table(self, text, delimiter):
        path = make_table(text)
        with self.assertRaisesRegex(ValueError, "list.csv.*header=.*Videos takes a tfext.Table"):
            tfext.Videos(path, 2)
        table = tfext.Table(path, header=["path", "frames", "label"], delimiter=delimiter)
        self.assertEqual(load_fields(tfext.Videos(table, 2), "file_name", "label"), [(b"a.mp4", 4)])
        self.assertEqual(load_fields(table, "path"), [(b"a.mp4",)])

    def test_a_table_does_not_take_a_video_for_its_header(self):
        with self.assertRaisesRegex(ValueError, "may be data"):
            tfext.Table(make_table("a.mp4,run\nb.mp4,walk\n"))

    def test_files_says_which_column_has_the_videos(self):
        path = make_table("before,after,notes\nabsent.mp4,a.mp4,list.csv\n")
        with self.assertRaisesRegex(ValueError, 'several columns .*files={"video": column}'):
            tfext.Videos(path, 2)
        table = tfext.Table(path, files={"video": "after", "raw": "notes"})
        (row,) = load_clips(tfext.Videos(table, 2, clips=1))
        self.assertEqual((row["file_name"], row["raw"]), (b"a.mp4", path.read_bytes()))
        self.assertSame(row["image"], decode_whole(sample_video())[14:16])
        with self.assertRaisesRegex(TypeError, "slice or filter the Videos"):
            tfext.Videos(table[:1], 2)

    def test_parquet_with_the_bytes_as_hugging_face_stores_them(self):
        path = support.folder() / "a.parquet"
        cell = {"bytes": sample_video().read_bytes(), "path": "a.mp4"}
        pa.parquet.write_table(pa.table({"video": [cell], "label": [5]}), path)
        (row,) = load_clips(tfext.Videos(path, 2, clips=1))
        self.assertEqual(row["label"], 5)
        self.assertSame(row["image"], decode_whole(sample_video())[14:16])

    @parameterized.parameters("path,label\n", "file_name,label\n")
    def test_no_rows(self, text):
        with self.assertRaisesRegex(ValueError, "list.csv: it has no rows"):
            tfext.Videos(make_table(text), 2)

    def test_a_missing_video_is_named(self):
        with self.assertFails("list.csv, record 1, .*gone.mp4 is unreadable"):
            load_clips(tfext.Videos(make_table("a.mp4,0\ngone.mp4,1\n"), 2))

    def test_a_table_on_a_web_server(self):
        root = make_folder("a b#.mp4", texts={"list.txt": "a b#.mp4 3\n"})
        with servers.Web(root) as server:
            source = tfext.Videos(f"{server.url}/list.txt", 2)
            self.assertEqual(load_fields(source, "file_name", "label"), [(b"a b#.mp4", 3)])

    def test_a_signature_stays_out_of_names(self):
        with servers.Web(make_folder("a.mp4")) as server:
            server.query = "key=secret"
            urls = [f"{server.url}/{name}?key=secret" for name in ("a.mp4", "gone.mp4")]
            source = tfext.Videos({"url": urls}, 2)
            (row,) = load_clips(source[:1])
            with self.assertFails("gone.mp4") as caught:
                load_clips(source)
        self.assertEqual(row["file_name"], f"{server.url}/a.mp4".encode())
        self.assertNotIn("secret", f"{row}{caught.exception}")

    @parameterized.parameters(
        ("start,stop", "0.4,0.6", None, [10, 14]),
        ("start_time,duration", "0.4,0.2", None, [10, 14]),
        ("start,end,duration", "0.4,0.6,1.2", None, [10, 14]),
        ("duration", "PT1S", None, [0, 29]),  # As in WebVid.
        ("time_start,time_end", "0.4,0.6", ("time_start", "time_end"), [10, 14]),
        ("time_start,time_end", "30,40", False, [0, 29]),
    )
    def test_spans(self, names, cells, span, first_and_last):
        path = make_table(f"path,{names}\na.mp4,{cells}\n")
        frame_ids = load_frame_ids(tfext.Videos(path, 1, clips=2, span=span))
        self.assertEqual(np.ravel(frame_ids).tolist(), first_and_last)

    @parameterized.parameters(
        ("time_start,time_end", "may be cut already.*span=False"),  # Kinetics.
        ("start_frame,stop_frame", "may be cut already.*span=False"),  # EPIC-KITCHENS.
        ("end,stop", "both end and stop.*span="),
    )
    def test_unclear_spans_are_asked_about(self, names, message):
        with self.assertRaisesRegex(ValueError, f"list.csv.*{message}"):
            tfext.Videos(make_table(f"path,{names}\na.mp4,0,1\n"), 1)


class SegmentsTest(support.TestCase):
    def segments(self, length, path=None, **options):
        return tfext.Videos(path or sample_video(), length, sampling="segments", **options)

    @parameterized.parameters(1, 4, 7, 16, 30)
    def test_one_clip_has_the_middles_as_in_tsn(self, length):
        segment = Fraction(30, length)
        middles = [math.floor(segment / 2 + segment * index) for index in range(length)]
        (row,) = load_clips(self.segments(length, clips=1))
        self.assertEqual(row["frame_id"].tolist(), middles)
        self.assertSame(row["image"], decode_whole(sample_video())[middles])

    def test_several_clips_are_spread_within_the_segments_of_a_span(self):
        table = {"path": [sample_video()], "start": [0.4], "end": [0.88]}  # Frames 10 to 21.
        self.assertEqual(
            load_frame_ids(self.segments(2, table, clips=3)), [[11, 17], [13, 19], [15, 21]]
        )

    def test_each_frame_is_drawn_from_its_segment_as_in_mmaction2(self):
        source = self.segments(4)
        options = {"shuffle": True, "epochs": 100, "seed": 1}
        drawn = load_frame_ids(source, **options)
        segments = [range(7), range(7, 15), range(15, 22), range(22, 30)]
        self.assertEqual([set(frames) for frames in zip(*drawn)], list(map(set, segments)))
        self.assertGreater(len(set(map(tuple, drawn))), 90)  # The segments do not share a draw.
        self.assertEqual(load_frame_ids(source, start_step=95, **options), drawn[95:])
        self.assertNotEqual(load_frame_ids(source, shuffle=True, epochs=3, seed=2), drawn[:3])

    def test_a_short_video(self):
        with self.assertFails("too short: a clip spans 32 frames"):
            load_clips(self.segments(32))
        self.assertEqual(
            load_frame_ids(self.segments(32, repeat_last=True)), [[*range(30), 29, 29]]
        )

    def test_bad_arguments(self):
        for options in ({"stride": 2}, {"fps": 5}):
            with self.assertRaisesRegex(ValueError, "no stride or fps"):
                self.segments(4, **options)
        with self.assertRaisesRegex(ValueError, "sampling must be one of"):
            tfext.Videos(sample_video(), 4, sampling="uniform")


def add_clean_aperture(path, width, height, x_offset, y_offset):
    """Adds a clap box to an H.264 MP4 whose moov box comes last, so that no offset changes."""
    content = bytearray(path.read_bytes())
    box = struct.pack(">I4s8i", 40, b"clap", width, 1, height, 1, x_offset, 1, y_offset, 1)
    position = content.rindex(b"moov")
    for parent in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1"):
        position = content.index(parent, position)
        (size,) = struct.unpack_from(">I", content, position - 4)
        struct.pack_into(">I", content, position - 4, size + len(box))
    end = position - 4 + size
    path.write_bytes(content[:end] + box + content[end:])


def remux(path, new_path):
    """Copies a video to another container. FFmpeg carries its crop over."""
    with av.open(str(path)) as source, av.open(str(new_path), "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        for packet in source.demux():
            if packet.size:
                packet.stream = stream
                target.mux(packet)
    return new_path


class ContainerTest(support.TestCase):
    @parameterized.product(extension=["mp4", "mov", "mkv"], degrees=[0, 90])
    def test_the_crop_is_applied_before_the_rotation(self, extension, degrees):
        path = write(
            support.folder() / "a.mp4", prepare=lambda stream: stream.set_display_rotation(degrees)
        )
        expected = np.rot90(decode_whole(path)[14:16, 4:52, 10:90], degrees // 90, (1, 2))
        add_clean_aperture(path, 80, 48, 2, -4)
        if extension != "mp4":
            path = remux(path, path.with_suffix(f".{extension}"))
        self.assertSame(load_clips(tfext.Videos(path, 2, clips=1))[0]["image"], expected)

    def test_a_crop_that_does_not_fit_is_ignored(self):
        path = write(support.folder() / "a.mp4")
        add_clean_aperture(path, 80, 48, 30, 0)
        self.assertEqual(load_clips(tfext.Videos(path, 1))[0]["image"].shape, (1, 64, 96, 3))

    @parameterized.named_parameters(
        ("the_same_times", 0, 0), ("earlier_times", 4000, 0), ("times_that_go_on", 400, 1600)
    )
    def test_transport_streams_joined_with_cat(self, first_start, second_start):
        root = support.folder()
        parts = [
            write(root / "a.ts", stamps=range(first_start, first_start + 1200, 40)),
            write(root / "b.ts", stamps=range(second_start, second_start + 800, 40)),
        ]
        path = root / "joined.ts"
        path.write_bytes(b"".join(part.read_bytes() for part in parts))
        frames = np.concatenate(list(map(decode_whole, parts)))
        self.assertSame(load_clips(tfext.Videos(path, 50))[0]["image"], frames)
        (row,) = load_clips(tfext.Videos({"path": [path], "start": [1.12], "end": [1.28]}, 4))
        self.assertSame(row["image"], frames[28:32])

    @parameterized.parameters(7, 8, 11)
    def test_a_transport_stream_that_lost_data_is_no_join(self, packet_index):
        path = write(support.folder() / "a.ts")
        with av.open(str(path)) as container:
            position = list(container.demux())[packet_index].pos
        content = path.read_bytes()
        path.write_bytes(content[:position] + content[position + 188 :])
        with self.assertFails("a.ts: it is truncated"):
            load_clips(tfext.Videos(path, 1))


class ReadingTest(support.TestCase):
    def test_a_small_file_is_fetched_once_until_it_changes(self):
        path = make_folder("a.mp4") / "a.mp4"
        chunks_of_one = mock.patch("tfext.sources.reading._CHUNK_BYTES", 1)
        with servers.Web(path.parent) as server, chunks_of_one:
            source = tfext.Videos(f"{server.url}/a.mp4", 2, clips=40)
            self.assertLen(load_clips(source), 40)
            self.assertLess(sum(size for _, size in server.sent), 1.5 * path.stat().st_size)
            write(path, stamps=range(0, 400, 40))
            self.assertEqual(load_frame_ids(source[-1:]), [[8, 9]])

    def test_the_record_size_is_measured_but_does_not_decide_the_order(self):
        root = make_folder("a.mp4")
        facts = tfext.Videos(root, 2).facts
        self.assertEqual(facts.record_bytes, sample_video().stat().st_size)
        self.assertEqual(facts.block_record_bytes, 2**22)
        os.truncate(root / "a.mp4", 2**30)
        self.assertEqual(tfext.Videos(root, 2).facts.record_bytes, files.MAX_WHOLE_BYTES)

    def test_a_file_far_above_the_measured_size_is_not_read_ahead(self):
        root = make_folder(*(f"{number:02}.mp4" for number in range(64)))
        large = write(root / "00.mp4", options={"qp": "0"}, stamps=range(0, 12000, 40))
        source = tfext.Videos(root, 2, clips=1)
        self.assertGreater(large.stat().st_size, 4 * source.facts.record_bytes)
        with mock.patch.object(files, "open_path", wraps=files.open_path) as open_late:
            self.assertEqual(load_frame_ids(source[:2]), [[149, 150], [14, 15]])
        open_late.assert_called_once_with(os.fsencode(large))


if __name__ == "__main__":
    support.main()
