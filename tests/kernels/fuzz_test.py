"""Every C parser on damaged input. CI runs this under ASan; TFEXT_FUZZ_TRIALS makes it longer."""

import os
import struct
import zlib

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError
from PIL import Image

from tests import support
from tfext import storage
from tfext.kernels import codecs, features, render
from tfext.kernels.features import FeatureRequest
from tfext.kernels.library import kernels
from tfext.kernels.ranges import Framing
from tfext.kernels.reader import ReadOptions, StampedFiles
from tfext.kernels.stock.reader import checksum
from tfext.kernels.view import View

TRIALS = int(os.environ.get("TFEXT_FUZZ_TRIALS", 1500))
PHOTO = support.noise(19, 27, 4)


def damaged(data, random):
    """Returns the data after up to three random changes, most of them near its start."""
    data = bytearray(data)
    for _ in range(random.integers(4)):
        near_the_start = min(len(data), random.choice([40, 300, 10**6]))
        offset, kind = random.integers(max(near_the_start, 1)), random.integers(8)
        new = bytes([random.choice([0, 1, 0x7F, 0x80, 0xFF, random.integers(256)])])
        # The new byte replaces all the rest, nothing, three bytes, or most often one byte.
        end = {0: len(data), 1: offset, 2: offset + 3}.get(kind, offset + 1)
        data[offset:end] = new
    return bytes(data)


def random_png(random):
    """Returns a PNG of random chunks whose checksums are right, so that the decoder gets far."""
    width, height = random.integers(1, 20, 2).tolist()
    kind = (
        random.choice([1, 2, 4, 8, 8, 16]),
        random.choice([0, 2, 3, 4, 6]),
        0,
        0,
        random.integers(2),
    )
    rows = random.integers(0, 5, random.integers(9 * height * (width + 2)), np.uint8).tobytes()
    chunks = {
        b"IHDR": struct.pack(">IIBBBBB", width, height, *kind),
        b"PLTE": random.bytes(random.integers(12)),
        b"tRNS": bytes(random.integers(8)),
        b"eXIf": damaged(b"MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0", random),
        b"IDAT": zlib.compress(rows),
    }
    return b"\x89PNG\r\n\x1a\n" + b"".join(support.png_chunk(*chunk) for chunk in chunks.items())


class FuzzTest(support.TestCase):
    def test_image_files(self):
        random, compiled, num_ok = np.random.default_rng(0), kernels(True), 0
        exif = Image.Exif()
        exif[0x0112] = 6
        files = [
            support.encode(PHOTO[..., :3], exif=exif, restart_marker_blocks=1),
            support.encode(PHOTO[..., :3], progressive=True, xmp=b"<tiff:Orientation>3<"),
            support.encode(PHOTO[..., 0]),
            support.encode(PHOTO, "PNG", exif=exif),
            support.encode(PHOTO[..., :3], "GIF"),
        ]
        view = render.pack_view(View.whole(tf.constant([1, 1]))).numpy()
        for trial in range(TRIALS):
            data = random_png(random) if trial % 2 else damaged(files[trial // 2 % 5], random)
            size, orientation, _, ok, message = compiled.tfext_inspect(data, 10**5, True)
            self.assertNotEqual(bool(ok), bool(message.numpy()))
            # Also where the header was refused, and with a window that need not fit.
            start, wide = random.integers(size.numpy()), random.integers(2)
            view[0] = start
            view[[1, 2, 4, 6]] = random.integers(size - start + 1) + 1  # Every size in the view.
            view[9, 0] = orientation
            stored = random.random() < 0.2
            options = [random.integers(5), stored, wide, 1 + (trial % 7 == 0), not stored, 1, 2, 3]
            fill = np.zeros([], [np.uint8, np.uint16][wide])
            if ok or trial % 2:
                pixels, ok, message = compiled.tfext_decode(data, view, np.int32(options), fill, [])
                self.assertEqual(pixels.shape[:2], view[6].tolist())
                self.assertTrue(ok or message.numpy())
                num_ok += bool(ok)
        self.assertBetween(num_ok, TRIALS / 20, TRIALS * 0.8)

    def test_examples_agree_with_protobuf(self):
        random, agreed = np.random.default_rng(0), 0
        record = support.serialized(b=[b"xy", b""], f=[1.5, -2.0], i=[-1, 300, 2**40])
        records = [damaged(record, random) for _ in range(TRIALS * 4)]
        lists = {
            "b": (tf.string, "bytes_list"),
            "f": (tf.float32, "float_list"),
            "i": (tf.int64, "int64_list"),
        }
        for width in (0, 2):
            wanted = {key: FeatureRequest(dtype, width) for key, (dtype, _) in lists.items()}
            features.parse(records, {k: w._replace(steps=True) for k, w in wanted.items()}, True)
            found = features.parse(records, wanted, True)
        self.assertEqual(np.median(features.count_features(tf.constant(records), True)) % 5, 3)
        kinds, lengths, values = (part.numpy() for part in found["i"][:3])
        for row in np.flatnonzero(kinds == 3):
            try:
                found = tf.train.Example.FromString(records[row]).features.feature
            except DecodeError:  # The damage is in a part that was not asked for.
                continue
            if len(theirs := found["i"].int64_list.value) == lengths[row] == 3:
                self.assertEqual(values[row].tolist(), theirs[:2])
                agreed += 1
        self.assertGreater(agreed, TRIALS / 2)

    def test_ranges_of_record_files(self):
        random, payloads = np.random.default_rng(0), [b"", b"a", bytes(range(99))]
        path = support.write_records(support.folder() / "data", payloads)
        numbers = [-(2**63), -2, 0, 15, 16, 17, 33, 115, 148, 2**62]
        whole = {(0, 16): payloads[0], (16, 17): payloads[1], (33, 115): payloads[2]}
        spans = random.choice(numbers, (TRIALS, 2)).tolist()
        spans = [span for span in spans if span[1]] + list(map(list, whole))
        checks = [checksum(whole.get(tuple(span), b"")) for span in spans]
        heads = [12 if tuple(span) in whole else random.choice([12, *numbers]) for span in spans]
        locations = np.column_stack([np.int64(spans), np.int64(heads), checks])
        files = StampedFiles([path], [storage.stat(path).stamp], [""])
        first = tf.zeros(len(spans), tf.int64)
        for in_flight in (1, 8):
            files.read(first, locations, Framing.MEMBER, ReadOptions(True, in_flight))
            found, messages = files.read(
                first, locations, Framing.RECORD, ReadOptions(True, in_flight)
            )
            for span, payload, message in zip(spans, found.numpy(), messages.numpy()):
                self.assertEqual(None if message else payload, whole.get(tuple(span)))

    def test_zlib_streams(self):
        random, values = np.random.default_rng(0), np.arange(60, dtype=np.int32).reshape(6, 10)
        for _ in range(TRIALS):
            shape = random.choice([-1, 0, 6, 2**40], 2) if random.random() < 0.3 else (6, 10)
            data = damaged(zlib.compress(values), random)
            found, ok, _ = codecs.inflate(data, np.int64(shape), tf.int32, True)
            self.assertSame(found, values if ok else np.zeros_like(found))


if __name__ == "__main__":
    support.main()
