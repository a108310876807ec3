"""JPEG and PNG files that are valid but rare, lack scans, or would cost much time or memory."""

import os
import re
import struct
import sys
import unittest
import zlib
from unittest import mock

import numpy as np
import tensorflow as tf
from absl.testing import parameterized

import tfext
from tests import support
from tests.kernels.jpeg_test import decode_window, jpeg_segment, random_image

START_OF_SCAN, END_OF_IMAGE = b"\xff\xda", b"\xff\xd9"

# Prints what decoding the file in argv[1] adds to the process's peak memory, in MB.
PRINT_PEAK = """
import re, sys, tfext
from pathlib import Path
from tests import support

def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1]) // 1024

for spec in ("decode(1)|central_crop((1, 8))", "decode(1)"):
    pipeline = tfext.pipeline(spec)
    pipeline({"image": support.encode(support.noise(8, 8), "PNG")})
    before = peak()
    pipeline({"image": Path(sys.argv[1]).read_bytes()})
    print(peak() - before)
"""


def decode(data, spec="decode", native=True):
    return tfext.pipeline(spec, native=native)({"image": data})["image"].numpy()


def jpeg_start(marker, height, width, components):
    """Returns the segments before a first scan. Each Huffman table has one code, the bit 0."""
    frame = struct.pack(">BHHB", 8, height, width, len(components))
    for number, (across, down) in enumerate(components, 1):
        frame += bytes([number, 16 * across + down, 0])
    tables = [jpeg_segment(0xC4, [table_id, 1, *[0] * 15, 0]) for table_id in (0x00, 0x10)]
    quantisers = jpeg_segment(0xDB, [0, *[16] * 64])
    return b"".join([b"\xff\xd8", quantisers, jpeg_segment(marker, frame), *tables])


def grey_scan(component, first, last, num_bits):
    """Returns a scan of the coefficients `first` to `last`, all of which are 0."""
    return jpeg_segment(0xDA, [1, component, 0, first, last, 0]) + bytes(num_bits // 8)


class WindowTest(support.TestCase):
    def check_windows(self, data, random, reduction, count):
        whole_size = tf.io.decode_jpeg(data, ratio=reduction).shape[:2].as_list()
        whole, _ = decode_window(data, [0, 0], whole_size, reduction)
        for _ in range(count):
            start = random.integers(whole.shape[:2])
            size = 1 + random.integers(whole.shape[:2] - start)
            (top, left), (bottom, right) = start, start + size
            pixels, message = decode_window(data, start, size, reduction)
            self.assertEqual(message, "")
            self.assertWithin(pixels, whole[top:bottom, left:right], 0, (start, size))

    @parameterized.parameters(1, 2, 4, 8)
    def test_a_progressive_file_that_lacks_later_scans(self, reduction):
        random = np.random.default_rng(reduction)
        for subsampling in range(3):
            pixels = random_image(random, 90, 150)
            data = support.encode(pixels, progressive=True, subsampling=subsampling)
            for scan in list(re.finditer(START_OF_SCAN, data))[1:]:
                self.check_windows(data[: scan.start()] + END_OF_IMAGE, random, reduction, 4)

    def test_real_rare_files(self):
        paths = sorted(self.real("awkward/rare_jpegs").iterdir())
        self.assertLen(paths, 3)
        for path in paths:
            for reduction in (1, 2, 4, 8):
                self.check_windows(path.read_bytes(), np.random.default_rng(0), reduction, 20)
            if path.name.startswith("sampling"):
                spec = "decode(downscale=True)|central_crop(400)|resize(200)"
                ours, fallback = (decode(path.read_bytes(), spec, flag) for flag in (True, False))
                self.assertSame(ours, fallback)


class ScansTest(support.TestCase):
    @parameterized.named_parameters(("sequential", 0xC0, 63, 128), ("progressive", 0xC2, 0, 64))
    def test_a_component_with_no_scan_is_damage(self, marker, last, num_bits):
        start = jpeg_start(marker, 64, 64, [(1, 1)] * 3)
        scans = [grey_scan(component, 0, last, num_bits) for component in (1, 2, 3)]
        grey = np.full((64, 64, 3), 128)
        self.assertSame(decode(b"".join([start, *scans, END_OF_IMAGE])), grey)
        for count in (1, 2):
            data = b"".join([start, *scans[:count], END_OF_IMAGE])
            with self.assertFails("some of its pixels are grey"):
                decode(data)
            with self.assertWarnsRegex(UserWarning, "some of its pixels are grey"):
                self.assertSame(decode(data, "decode(strict=False)"), grey)

    def test_a_hundred_scans_are_the_limit(self):
        start = jpeg_start(0xC2, 64, 64, [(1, 1)]) + grey_scan(1, 0, 0, 64)
        more = grey_scan(1, 1, 63, 64)
        self.assertSame(decode(start + 99 * more + END_OF_IMAGE), np.full((64, 64, 3), 128))
        with self.assertFails("has more than 100 scans"):
            decode(start + 100 * more + END_OF_IMAGE)


class SizeTest(support.TestCase):
    @parameterized.parameters(True, False)
    def test_a_flat_file_is_not_too_short(self, native):
        # These five bytes are libjpeg's arithmetic code for 4096x4096 pixels of the value 200.
        scan = jpeg_segment(0xDA, [1, 1, 0, 0, 63, 0]) + bytes.fromhex("d25728d528")
        arithmetic = jpeg_start(0xC9, 4096, 4096, [(1, 1)]) + scan + END_OF_IMAGE
        pixels = decode(arithmetic, "decode|central_crop(4)", native)
        self.assertSame(pixels, np.full((4, 4, 3), 200))

        # With this sampling there are only 9 blocks for each 32x32 pixels.
        scans = [grey_scan(number, 0, 0, n * 130**2 + 7) for number, n in [(1, 4), (2, 4), (3, 1)]]
        start = jpeg_start(0xC2, 4160, 4160, [(4, 1), (1, 4), (1, 1)])
        pixels = decode(b"".join([start, *scans, END_OF_IMAGE]), "decode|central_crop(4)", native)
        self.assertSame(pixels, np.full((4, 4, 3), 128))

    def test_a_lack_of_memory_is_not_damage(self):
        data = support.encode(np.zeros((600, 600, 3), np.uint8), progressive=True)
        with (
            mock.patch.dict(os.environ, JPEGMEM="100"),  # libjpeg's own limit, in kB.
            self.assertRaisesRegex(tf.errors.ResourceExhaustedError, "not enough memory"),
        ):
            decode(data)

    @support.slow
    @unittest.skipUnless(sys.platform == "linux", "reads /proc")
    def test_a_very_wide_png_takes_memory_by_its_pixels(self):
        width, path = 2**25, support.folder() / "wide.png"
        chunks = {
            b"IHDR": struct.pack(">IIBxxxx", width, 1, 1),
            b"IDAT": zlib.compress(bytes(1 + width // 8)),
            b"IEND": b"",
        }
        content = b"".join(map(support.png_chunk, chunks, chunks.values()))
        path.write_bytes(b"\x89PNG\r\n\x1a\n" + content)
        cropped, whole = map(int, support.python("-c", PRINT_PEAK, path)[0].split())
        megapixels = width // 2**20
        self.assertLess(cropped, 2 * megapixels)
        self.assertLess(whole, 8 * megapixels)


if __name__ == "__main__":
    support.main()
