"""Tests of `tfext.Videos`. Its frames are compared with a plain decode from the start."""

import contextlib
import functools
import socket
from unittest import mock

import av
import numpy as np
import psutil
from absl.testing import parameterized

import tfext
from tests import servers, support
from tests.videos import X264, write
from tfext.sources.video import files, pixels

OPEN_GOP = {"x264-params": X264["x264-params"] + ":open-gop=1"}
X265 = {"x265-params": "keyint=8:bframes=3:b-adapt=0:open-gop=1:log-level=none:pools=none"}
MPEG = {"g": "8", "bf": "2"}
# The arguments of `write`, by the file's name.
FORMATS = {
    "h264.mp4": {},
    "open.mp4": {"options": OPEN_GOP},
    "open.mkv": {"options": OPEN_GOP},
    "open.ts": {"options": OPEN_GOP},
    "h264.flv": {},
    "h264.avi": {},
    "raw.h264": {},
    "refresh.mp4": {"options": {"x264-params": "keyint=8:intra-refresh=1:bframes=0"}},
    "interlaced.mov": {"options": {"x264-params": "keyint=8:interlaced=1"}},
    "fragments.mp4": {"muxing": {"movflags": "frag_keyframe+empty_moov"}},
    "edited.mp4": {"stamps": range(-200, 1000, 40)},
    "variable.mp4": {"stamps": np.cumsum([0, *[20, 70, 33] * 10])},
    "variable.webm": {
        "codec": "libvpx-vp9",
        "options": {"g": "8"},
        "stamps": np.cumsum([5, *[20, 70] * 15]),
    },
    "hevc.mp4": {"codec": "libx265", "options": X265},
    "ten_bits.mkv": {"codec": "libx265", "options": X265, "pixel_format": "yuv420p10le"},
    "vp8.webm": {
        "codec": "libvpx",
        "options": {"g": "12", "auto-alt-ref": "1", "lag-in-frames": "8"},
    },
    "av1.mp4": {"codec": "libsvtav1", "options": {"g": "8", "svtav1-params": "lp=1"}},
    "mpeg4.avi": {"codec": "mpeg4", "options": MPEG},
    "mpeg2.mpg": {"codec": "mpeg2video", "options": MPEG},
    "wmv2.wmv": {"codec": "wmv2", "options": {"g": "8"}},
    "mjpeg.avi": {"codec": "mjpeg", "options": {}, "pixel_format": "yuvj420p"},
    "prores.mov": {"codec": "prores", "options": {}, "pixel_format": "yuv422p10le"},
}
# These lack timestamps or exact key frames, so they may be decoded from their start.
UNSEEKABLE = ("h264.avi", "raw.h264", "refresh.mp4", "mpeg2.mpg")


@functools.cache
def sample_video():
    """Returns the path of an H.264 video of 30 frames, at 25 a second."""
    return write(support.folder() / "a.mp4")


def decode_whole(path):
    """Returns all the frames of a video, decoded by PyAV without seeking."""
    with av.open(str(path)) as container:
        frames = container.decode(container.streams.best("video"))
        return np.stack([frame.to_ndarray(format="rgb24") for frame in frames])


def load_clips(source, **options):
    return support.rows(tfext.load(source, **options))


def load_frame_ids(source, **options):
    return [row["frame_id"].tolist() for row in load_clips(source, **options)]


class FramesTest(support.TestCase):
    def assertClipsMatchPlainDecode(self, path, length, stride, clips):
        frames = decode_whole(path)
        rows = load_clips(tfext.Videos(path, length, stride=stride, clips=clips))
        last_start = len(frames) - 1 - (length - 1) * stride
        starts = np.round(np.linspace(0, last_start, clips))
        for row, start in zip(rows, starts, strict=True):
            self.assertSame(row["frame_id"], start + stride * np.arange(length))
            self.assertSame(row["image"], frames[row["frame_id"]])

    @parameterized.parameters(*FORMATS)
    def test_every_container_and_codec(self, name):
        path = write(support.folder() / name, **FORMATS[name])
        spy = mock.patch.object(pixels, "_decode_from_start", wraps=pixels._decode_from_start)
        with spy as fallback:
            self.assertClipsMatchPlainDecode(path, length=3, stride=2, clips=26)
            self.assertClipsMatchPlainDecode(path, length=2, stride=19, clips=5)
        if name not in UNSEEKABLE:
            self.assertEqual(fallback.call_count, 0)
        if name == "edited.mp4":  # Its edit list hides the five frames before time 0.
            self.assertLen(decode_whole(path), 25)

    def test_real_files(self):
        for path in sorted(self.real("video").iterdir()):
            clips = 9 if "nasa" in path.name else 2
            self.assertClipsMatchPlainDecode(path, length=3, stride=4, clips=clips)

    @parameterized.parameters("mp4", "mkv")
    def test_fps_takes_what_is_shown_at_each_moment(self, extension):
        stamps = np.cumsum([0, *[20, 70, 33] * 10])
        path = write(support.folder() / f"a.{extension}", stamps=stamps)
        for row in load_frame_ids(tfext.Videos(path, 5, stride=2, fps=20, clips=7)):
            moments = stamps[row[0]] + 100 * np.arange(5)
            self.assertEqual(row, [np.flatnonzero(stamps <= moment)[-1] for moment in moments])
        self.assertEqual(
            load_frame_ids(tfext.Videos(sample_video(), 4, fps=50, clips=2)),
            [[0, 0, 1, 1], [28, 28, 29, 29]],
        )
        rounded = write(support.folder() / "b.mkv", stamps=np.round(np.arange(12) * 1000 / 30))
        self.assertEqual(
            load_frame_ids(tfext.Videos(rounded, 12, fps=30, clips=2))[0], list(range(12))
        )

    @parameterized.product(
        # FFmpeg's code and the luma weights of red and blue, for BT.709, BT.601 and BT.2020.
        colorspace=[(1, 0.2126, 0.0722), (6, 0.299, 0.114), (9, 0.2627, 0.0593)],
        is_full_range=[False, True],
    )
    def test_colours_follow_the_matrix_and_the_range(self, colorspace, is_full_range):
        code, red_weight, blue_weight = colorspace
        yuv = np.uint8([120, 90, 170])

        def set_colorspace(frame_or_encoder):
            frame_or_encoder.colorspace = code
            frame_or_encoder.color_range = 2 if is_full_range else 1

        def make_flat_frame():
            planes = np.repeat(yuv, [64 * 96, 32 * 48, 32 * 48]).reshape(96, 96)
            frame = av.VideoFrame.from_ndarray(planes, "yuv420p")
            set_colorspace(frame)
            return frame

        path = write(
            support.folder() / "a.mp4",
            options={"qp": "0"},
            stamps=[0, 40],
            make_frame=make_flat_frame,
            prepare=lambda stream: set_colorspace(stream.codec_context),
        )
        if is_full_range:
            y, u, v = yuv - np.array([0, 128, 128])
        else:
            y, u, v = (yuv - np.array([16, 128, 128])) * 255 / np.array([219, 224, 224])
        red = y + 2 * (1 - red_weight) * v
        blue = y + 2 * (1 - blue_weight) * u
        green = (y - red_weight * red - blue_weight * blue) / (1 - red_weight - blue_weight)
        pixel = load_clips(tfext.Videos(path, 1))[0]["image"][0, 9, 9]
        self.assertWithin(pixel, [red, green, blue], 2)

    @parameterized.parameters((90, False), (180, False), (-90, False), (0, True), (90, True))
    def test_the_display_rotation_is_applied(self, degrees, is_flipped):
        path = write(
            support.folder() / "a.mp4",
            prepare=lambda stream: stream.set_display_rotation(degrees, hflip=is_flipped),
        )
        expected = np.rot90(decode_whole(path)[:2], degrees // 90, (1, 2))
        if is_flipped:
            expected = expected[:, :, ::-1]
        self.assertSame(load_clips(tfext.Videos(path, 2, clips=2))[0]["image"], expected)


class SourceTest(support.TestCase):
    def make_folder(self, *names):
        """Returns a folder with a copy of the sample video under each name."""
        return support.tree(dict.fromkeys(names, sample_video().read_bytes()))

    def test_a_folder_is_drawn_anew_sharded_and_resumed(self):
        root = self.make_folder(
            "run/a.mp4", "run/b.MOV", "walk/c.mp4", "walk/d.mp4", "notes.txt", "walk/._c.mp4"
        )
        with mock.patch.object(files, "scan", wraps=files.scan) as scan:
            source = tfext.Videos(root, 4, stride=2)
            self.assertEqual(
                (source.class_names, source.column("label").tolist()),
                (["run", "walk"], [0, 0, 1, 1]),
            )
            self.assertEqual(scan.call_count, 0)
            options = {
                "preprocess": "decode|random_crop(32)|flip_lr",
                "shuffle": True,
                "batch_size": 2,
                "epochs": 6,
            }
            load_clips(source)
            batches = load_clips(tfext.Videos(root, 4, stride=2), **options)
            self.assertEqual(scan.call_count, 4)  # Each video once, and then the cache.
        starts = {int(start) for batch in batches for start in batch["frame_id"][:, 0]}
        self.assertGreater(len(starts), 10)
        self.assertSame(load_clips(source, start_step=5, **options), batches[5:])
        halves = (load_clips(source, num_shards=2, shard_id=shard) for shard in (0, 1))
        self.assertCountEqual(
            [row["file_name"] for half in halves for row in half], source.column("file_name")
        )

    def test_a_table_with_times(self):
        root = self.make_folder("in/a.mp4")
        (root / "t.csv").write_text("path,start,end,text\nin/a.mp4,0.4,0.6,one\nin\\a.mp4,1,,two\n")
        rows = load_clips(tfext.Videos(root / "t.csv", 2, clips=2))
        self.assertEqual(
            [row["frame_id"].tolist() for row in rows], [[10, 11], [13, 14], [25, 26], [28, 29]]
        )
        self.assertEqual((rows[3]["text"], rows[3]["file_name"]), (b"two", b"in/a.mp4"))
        (root / "t.csv").write_text("path,start,end\nin/a.mp4,2,1\n")
        with self.assertRaisesRegex(ValueError, "t.csv, record 0: .* is no span"):
            tfext.Videos(root / "t.csv", 2)

    @parameterized.parameters("a.tar", "a.tar.gz")
    def test_tar_files(self, name):
        other = write(support.folder() / "b.mkv", stamps=range(0, 400, 40))
        members = [
            ("a.mp4", sample_video().read_bytes()),
            ("a.cls", b"3"),
            ("b.mkv", other.read_bytes()),
            ("b.cls", b"4"),
        ]
        path = support.write_tar(support.folder() / name, members, "w:gz" if "gz" in name else "w")
        rows = load_clips(tfext.Videos(path.parent, 2, clips=2))
        self.assertEqual(
            [(row["file_name"], row["label"]) for row in rows], [(b"a", 3)] * 2 + [(b"b", 4)] * 2
        )
        self.assertSame(rows[3]["image"], decode_whole(other)[8:])

    @parameterized.parameters(2**23, 100)
    def test_a_web_server_and_a_file_that_is_read_in_parts(self, prefetch_bytes):
        limit = mock.patch.object(files, "MAX_WHOLE_BYTES", prefetch_bytes)
        with servers.Web(sample_video().parent) as server, limit:
            (row,) = load_clips(tfext.Videos(f"{server.url}/a.mp4", 3, clips=1))
        self.assertEqual(row["file_name"], b"a.mp4")
        self.assertSame(row["image"], decode_whole(sample_video())[14:17])

    def test_problems_are_named_and_skipped(self):
        root = self.make_folder("good.mp4")
        write(root / "short.mp4", stamps=range(0, 120, 40))
        for name, options in [("cut.mp4", {"muxing": {"movflags": "faststart"}}), ("cut.mkv", {})]:
            path = write(root / name, **options)
            path.write_bytes(path.read_bytes()[:-4000])
        for name, options in [("hole.mp4", {}), ("hole265.mp4", FORMATS["hevc.mp4"])]:
            path = write(root / name, **options)
            with av.open(str(path)) as container:
                offset = list(container.demux())[9].pos
            content = bytearray(path.read_bytes())
            content[offset : offset + 9] = b"\xff" * 9
            path.write_bytes(content)
        (root / "empty.mp4").write_bytes(b"")
        (root / "headless.mp4").write_bytes(sample_video().read_bytes()[:2000])

        source = tfext.Videos(root, 30)
        self.assertEqual(
            [row["file_name"] for row in load_clips(source, on_error="skip")], [b"good.mp4"]
        )
        with self.assertFails(
            "short.mp4: it is too short: a clip spans 30 frames.* it has 3 frames"
        ):
            load_clips(source[-1:])
        self.assertEqual(
            load_frame_ids(tfext.Videos(root / "short.mp4", 4, stride=2, repeat_last=True)),
            [[0, 2, 2, 2]],
        )
        output, code = support.run_command("check", root)
        self.assertRegex(output, r"(?s)cut.mkv: it is truncated.*hole.mp4: .*8 videos, 6 problems")
        self.assertEqual(code, 1)

    def test_ffmpeg_opens_nothing_else(self):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}/a.ts"
            part = write(support.folder() / "a.ts")
            playlist = "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:1.2,\n{}\n#EXT-X-ENDLIST\n"
            texts = [
                playlist.format(url),
                playlist.format(part),
                "ffconcat version 1.0\nfile a.ts\n",
            ]
            self.enter_context(contextlib.chdir(part.parent))
            path = part.with_name("list.m3u8")
            for text in texts:
                path.write_text(text)
                with self.assertFails("list.m3u8: it is damaged, or is no single video file"):
                    load_clips(tfext.Videos(path, 1))
            listener.setblocking(False)
            self.assertRaises(BlockingIOError, listener.accept)

    def test_huge_frames_are_refused(self):
        path = support.folder() / "a.y4m"
        path.write_bytes(b"YUV4MPEG2 W30000 H30000 F25:1 C420\nFRAME\n" + bytes(99))
        with self.assertFails("a.y4m: "):
            load_clips(tfext.Videos(path, 1))
        with (
            mock.patch("tfext.sources.video.ffmpeg.MAX_PIXELS", 6000),
            self.assertFails("64x96.*limit of 6,000"),
        ):
            load_clips(tfext.Videos(self.make_folder("a.mp4"), 1))

    def test_show_draws_videos_and_load_asks_for_a_length(self):
        root = self.make_folder("run/a.mp4", "walk/b.mp4")
        sheet = support.folder() / "sheet.png"
        self.assertEqual(
            support.run_command("show", root, f"--output={sheet}"),
            (f"Drew 2 examples in {sheet}\n", None),
        )
        with self.assertRaisesRegex(ValueError, r"tfext.Videos\(path, length\)"):
            tfext.load(root)

    def test_folders_of_frames(self):
        names = [f"{video}/img_{n}.png" for video in ("run/v1", "walk/v2") for n in (8, 9, 10, 11)]
        root = support.tree(
            {
                name: support.encode(np.full((4, 4, 3), n, np.uint8), "PNG")
                for n, name in enumerate(names)
            }
        )
        source = tfext.Clips(root, 3)
        rows = load_clips(source)
        self.assertEqual(
            [row["image"][:, 0, 0, 0].tolist() for row in rows],
            [[0, 1, 2], [1, 2, 3], [4, 5, 6], [5, 6, 7]],
        )
        self.assertEqual(
            (source.class_names, rows[3]["label"].tolist()), (["run", "walk"], [1] * 3)
        )
        self.assertEqual(load_frame_ids(tfext.Clips(root / "run", 2, 3)), [[8, 11]])
        flags = "--clip=2", f"--output={support.folder() / 'sheet.png'}"
        self.assertStartsWith(support.run_command("show", root, *flags)[0], "Drew 4 examples")

    @support.slow
    def test_memory_and_open_files_stay_flat(self):
        process = psutil.Process()
        usage = []  # Megabytes and open files, after each epoch.
        source = tfext.Videos(self.real("video/nasa_256p.mp4"), 16, stride=4)[[0] * 24]
        dataset = tfext.load(
            source, preprocess="inception_crop(224, 30)", batch_size=4, shuffle=True
        )
        for _ in range(20):
            self.assertLen(list(dataset), 6)
            usage.append((process.memory_info().rss / 2**20, process.num_fds()))
        # A leak of each clip would be 130 MB an epoch.
        early_megabytes, early_files = np.max(usage[2:8], axis=0)
        late_megabytes, late_files = np.max(usage[14:], axis=0)
        self.assertLess(late_megabytes - early_megabytes, 100)
        self.assertLessEqual(late_files, early_files)


if __name__ == "__main__":
    support.main()
