"""Our JPEG decoder against Pillow's libjpeg-turbo. `make fuzz-jpeg` tries far odder files."""

import ctypes
import io
import itertools
import os
import struct
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from PIL import Image

import tfext
from tests import support
from tfext.kernels import jpeg_cache, library

CPU = Path("/proc/cpuinfo")
HAS_DECODER = CPU.exists() and {"avx2", "bmi2", "pclmulqdq"} <= set(CPU.read_text().split())


def compiled():
    library.load_kernels()
    return ctypes.CDLL(library.path())


def counts():
    """Returns how many windows our decoder has made, and its cache's hits and bytes."""
    return np.array((ctypes.c_int64 * 3).in_dll(compiled(), "tfext_jpeg_counts"))


def random_image(random, height, width):
    """Returns smooth shapes with a random amount of noise."""
    coarse = Image.fromarray(random.integers(256, size=(5, 5, 3), dtype=np.uint8))
    grain = random.normal(0, random.choice([0, 3, 30, 300]), (height, width, 3))
    return np.clip(np.asarray(coarse.resize((width, height))) + grain, 0, 255).astype(np.uint8)


def random_jpeg(random):
    pixels = random_image(random, *random.integers(5, random.choice([20, 90, 400]), 2))
    options = {
        "quality": int(random.choice([1, 30, 75, 95, 100])),
        "subsampling": int(random.integers(3)),
        "optimize": bool(random.integers(2)) and pixels.size < 9000,
        "restart_marker_blocks": int(random.choice([0, 0, 1, 3, 50])),
    }
    return support.encode(pixels[..., 0] if random.random() < 0.15 else pixels, **options)


def jpeg_segment(marker, content):
    return struct.pack(">BBH", 0xFF, marker, len(content) + 2) + bytes(content)


def jpeg_with_sampling(factors, height, width, random):
    """A baseline JPEG of random blocks. `factors` has each component's blocks (across, down)."""

    def code_table(table_id, symbols):
        """Every code has two bits, and they count from 00."""
        return jpeg_segment(0xC4, [table_id, 0, len(symbols), *[0] * 14, *symbols])

    most_across, most_down = np.max(factors, axis=0)
    mcus = -(-height // (8 * most_down)) * -(-width // (8 * most_across))
    blocks = mcus * sum(across * down for across, down in factors)
    # Each block has the DC of the last, five AC coefficients of three bits, and then its end.
    bits = "".join(
        "00" + "".join(f"00{value:03b}" for value in values) + "01"
        for values in random.integers(8, size=(blocks, 5))
    )
    bits += "1" * (-len(bits) % 8)
    scan = int(bits, 2).to_bytes(len(bits) // 8).replace(b"\xff", b"\xff\0")
    frame = struct.pack(">BHHB", 8, height, width, 3)
    for number, (across, down) in enumerate(factors, 1):
        frame += bytes([number, 16 * across + down, 0])
    parts = [
        b"\xff\xd8",
        jpeg_segment(0xDB, [0, *[16] * 64]),
        jpeg_segment(0xC0, frame),
        code_table(0x00, [0]),
        code_table(0x10, [3, 0]),
        jpeg_segment(0xDA, [3, 1, 0, 2, 0, 3, 0, 0, 63, 0]),
        scan,
        b"\xff\xd9",
    ]
    return b"".join(parts)


def decodable_samplings():
    """All factors of Y, Cb and Cr with at most 10 blocks in an MCU, and whole ratios."""
    pairs = list(itertools.product(range(1, 5), repeat=2))
    for factors in np.array(list(itertools.product(pairs, repeat=3))):
        if factors.prod(axis=1).sum() <= 10 and not (factors.max(axis=0) % factors).any():
            yield factors.tolist()


def decode_window(data, start, size, reduction=1):
    """Calls the kernel for an RGB window, and returns its pixels and its message."""
    view = np.int32([start, size, size, [0, 0], size, [0, 0], size, [0, 0], [0, 0], [1, 0]])
    options = np.int32([3, 0, 0, reduction, 0, 0, 0, 0, 0])
    pixels, _, message = library.kernels(True).tfext_decode(data, view, options, np.uint8(0), [])
    return pixels.numpy(), message.numpy().decode()


class SamplingTest(support.TestCase):
    @parameterized.parameters(1, 2, 4, 8)
    def test_windows_equal_a_whole_decode_with_any_sampling_factors(self, reduction):
        random = np.random.default_rng(reduction)
        for factors in decodable_samplings():
            data = jpeg_with_sampling(factors, *random.integers(70, 140, 2), random)
            whole = tf.io.decode_jpeg(data, 3, reduction, dct_method="INTEGER_ACCURATE").numpy()
            for _ in range(4):
                start = random.integers(whole.shape[:2])
                size = 1 + random.integers(whole.shape[:2] - start)
                (top, left), (bottom, right) = start, start + size
                pixels, message = decode_window(data, start, size, reduction)
                self.assertEqual(message, "")
                self.assertWithin(pixels, whole[top:bottom, left:right], 0, (factors, start, size))

    @parameterized.parameters((4, 2), (2, 4))
    def test_a_downscaled_crop_equals_the_fallback(self, across, down):
        factors = [(across, down), (1, 1), (1, 1)]
        given = {"image": jpeg_with_sampling(factors, 120, 160, np.random.default_rng(0))}
        spec = "decode(downscale=True)|central_crop(100)|resize(50)"
        ours, fallback = (tfext.pipeline(spec, native=flag)(given) for flag in (True, False))
        self.assertSame(ours["image"], fallback["image"])


@unittest.skipUnless(HAS_DECODER, "libjpeg-turbo decodes everything on this processor")
class DecoderTest(support.TestCase):
    def reset_cache(self, megabytes):
        self.addCleanup(jpeg_cache.connect, compiled())
        with mock.patch.dict(os.environ, {jpeg_cache.VARIABLE: str(megabytes)}):
            jpeg_cache.connect(compiled())

    def check_windows(self, data, random, count=3, whole=None, reduction=1):
        whole = support.pillow(data) if whole is None else whole
        for _ in range(count):
            start = random.integers(whole.shape[:2]) * random.integers(2, size=2)
            most = whole.shape[:2] - start
            size = np.where(random.integers(2, size=2), most, 1 + random.integers(most))
            (y, x), (bottom, right) = start, start + size
            pixels, message = decode_window(data, start, size, reduction)
            self.assertEqual(message, "")
            self.assertTrue(np.array_equal(pixels, whole[y:bottom, x:right]), (start, size))

    def test_windows_equal_pillow_when_first_seen_and_when_cached(self):
        self.reset_cache(64)
        random, before = np.random.default_rng(0), counts()
        for _ in range(300):
            self.check_windows(random_jpeg(random), random)
        self.assertSame((counts() - before)[:2], [900, 600])

    @parameterized.parameters(2, 4, 8)
    def test_reduced_windows_equal_libjpeg_when_first_seen_and_when_cached(self, reduction):
        self.reset_cache(64)
        random, before, num_files = np.random.default_rng(reduction), counts(), 0
        for _ in range(100):
            data = random_jpeg(random)
            whole = tf.io.decode_jpeg(data, 3, reduction, dct_method="INTEGER_ACCURATE").numpy()
            num_files += whole.shape[1] > 4  # Narrower ones are left to libjpeg.
            self.check_windows(data, random, whole=whole, reduction=reduction)
        self.assertSame((counts() - before)[:2], [3 * num_files, 2 * num_files])

    def test_real_files_equal_pillow(self):
        random, before = np.random.default_rng(0), counts()
        paths = sorted(self.real("flowers102/jpg").iterdir())[::10]
        for folder in ("coco", "voc", "mot17_frames"):
            paths += self.real(folder).rglob("*.jpg")
        for path in paths:
            self.check_windows(path.read_bytes(), random)
        self.assertEqual((counts() - before)[0], 3 * len(paths))

    def test_extreme_coefficients_equal_pillow(self):
        random, before = np.random.default_rng(0), counts()
        for _ in range(60):
            data = bytearray(support.encode(random_image(random, 40, 50), quality=98))
            table = data.index(b"\xff\xdb") + 5
            data[table : table + 64] = random.integers(1, random.choice([9, 256]), 64).tolist()
            self.check_windows(bytes(data), random, 1)
        self.assertBetween((counts() - before)[0], 10, 59)  # The rest are left to libjpeg.

    def test_other_kinds_are_left_to_libjpeg(self):
        random, before = np.random.default_rng(0), counts()
        pixels = random_image(random, 40, 50)
        for options in ({"progressive": True}, {"keep_rgb": True}):
            self.check_windows(support.encode(pixels, **options), random)
        self.check_windows(support.encode(pixels[:, :4]), random)
        self.assertEqual(counts()[0], before[0])

    def test_damage_is_noticed_in_a_file_that_was_seen_whole(self):
        random = np.random.default_rng(0)
        for restarts in (0, 4):
            data = support.encode(support.noise(96, 96, 3), restart_marker_blocks=restarts)
            self.check_windows(data, random)
            for offset in (800, len(data) // 2, len(data) - 500):  # Above, inside and below.
                for _ in range(2):
                    _, message = decode_window(
                        data[:offset] + data[offset + 400 :], [40, 40], [16, 16]
                    )
                    self.assertIn("damaged", message)

    def test_any_changed_byte_makes_another_file(self):
        self.reset_cache(1)
        random, before = np.random.default_rng(0), counts()
        data = support.encode(random_image(random, 8, 8), comment=bytes(600))
        first = data.index(bytes(600))
        for offset in range(first, first + 600):
            decode_window(data[:offset] + b"\1" + data[offset + 1 :], [0, 0], [8, 8])
        for more in range(20):
            decode_window(data + bytes(more), [0, 0], [8, 8])
        self.assertSame((counts() - before)[:2], [620, 0])

    def test_a_cache_for_half_the_files_hits_nearly_half_on_any_thread(self):
        random = np.random.default_rng(0)
        files = [support.encode(support.noise(64, 64, 3, seed=n)) for n in range(400)]

        def epoch():
            with ThreadPoolExecutor(4) as pool:
                before, order = counts(), random.permutation(400)
                results = pool.map(
                    lambda n: (n, decode_window(files[n], [0, 0], [64, 64])[0]), order
                )
                for n, pixels in results:
                    self.assertTrue(np.array_equal(pixels, support.pillow(files[n])))
            return (counts() - before)[1], counts()[2]

        self.reset_cache(1)
        half = epoch()[1] / 2
        self.reset_cache(half / 2**20)
        epoch()
        for hits, cached_bytes in (epoch(), epoch()):
            self.assertBetween(hits, 170, 200)
            self.assertLessEqual(cached_bytes, half)
        self.reset_cache(0)
        self.assertEqual([epoch(), epoch()], [(0, 0), (0, 0)])

    def test_a_bad_size_is_refused_by_name(self):
        for stated in ("-1", "1 GB", "nan"):
            with self.assertRaisesRegex(ValueError, f"TFEXT_JPEG_CACHE_MB must be.*{stated}"):
                self.reset_cache(stated)

    def test_imprecise_views_are_close_in_any_orientation_and_layout(self):
        random, exif, differences = np.random.default_rng(0), Image.Exif(), []
        pixels = Image.fromarray(support.noise(7, 9, 3) // 2 + 64).resize((131, 97), Image.BICUBIC)
        for orientation in range(1, 9):
            exif[0x0112] = orientation
            pixels.save(file := io.BytesIO(), "JPEG", exif=exif, subsampling=orientation % 3)
            for method in ("bilinear", "bicubic", "area", "nearest"):
                size, antialias = tuple(random.integers(3, 150, 2).tolist()), orientation % 2 == 0
                spec = (
                    f"random_crop(80)|resize({size}, {method!r}, {antialias})|flip_lr"
                    "|pad_to(160, 7, 'random')|value_range(0, 255)"
                )
                given = {"image": file.getvalue(), "_seed": [orientation, 0]}
                exact, fast = (
                    tfext.pipeline(f"decode(precise={precise})|{spec}")(given)["image"]
                    for precise in (True, False)
                )
                # Both round Y and Cb twice, and blue is Y plus 1.772 Cb.
                self.assertWithin(fast, exact, 0 if method == "nearest" else 5, spec)
                differences.append(np.any(fast != exact))
        self.assertGreater(sum(differences), 20)

    def test_imprecise_views_are_close_when_they_shrink_a_lot(self):
        pixels = Image.fromarray(support.noise(7, 9, 3) // 2 + 64).resize((900, 700), Image.BICUBIC)
        for subsampling, downscale in itertools.product(range(3), (False, True)):
            given = {"image": support.encode(pixels, subsampling=subsampling)}
            for size in (1, 20, 50, 150):
                resize = tfext.ops.Resize(size, "bicubic", antialias=True)
                exact, fast = (
                    tfext.pipeline([tfext.ops.Decode(precise=flag, downscale=downscale), resize])
                    for flag in (True, False)
                )
                self.assertWithin(fast(given)["image"], exact(given)["image"], 5, size)

    def test_real_imprecise_photos_have_the_stated_error(self):
        photos = tfext.Folder(self.real("flowers102/jpg"))[::8]
        exact, fast = (
            np.int16([row["image"] for row in tfext.load(photos, preprocess=spec, seed=0)])
            for spec in (
                f"decode(precise={precise})|inception_crop(224, antialias=True)"
                for precise in (True, False)
            )
        )
        self.assertBetween(np.abs(fast - exact).mean(), 0.1, 0.4)
        self.assertLess((np.abs(fast - exact) > 2).mean(), 0.005)


if __name__ == "__main__":
    support.main()
