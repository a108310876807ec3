import io
import struct
import zlib

import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from PIL import Image, ImageOps

import tfext
from tests import support
from tfext import ops
from tfext.kernels.decoding import Decoding
from tfext.kernels.stock import codecs

PHOTO = np.asarray(Image.fromarray(support.noise(9, 12, 3)).resize((120, 90), Image.BICUBIC))
JPEG = support.encode(PHOTO)


def graph(spec, **options):
    pipeline = tfext.pipeline(spec, **options)
    function = tf.function(lambda data, seed: pipeline({"image": data, "_seed": seed})["image"])
    return lambda data, seed=0: function(tf.constant(data), tf.constant([seed, 0])).numpy()


def upright(data, mode="RGB"):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    if image.mode.startswith("I"):  # Pillow clips 16 bits.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return np.asarray(image.convert("RGBA").convert(mode))


def turned(orientation, format="JPEG", endian="<", **options):
    exif = Image.Exif()
    exif.endian = endian
    exif[0x010F], exif[0x0112] = "maker", orientation
    return support.encode(PHOTO[:87, :113], format, exif=exif, **options)


def png(width, height, depth, colour_type, rows):
    chunk = support.png_chunk
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


PLAIN, CROPPED = graph("decode"), graph("decode|inception_crop")


class DecodeTest(support.TestCase):
    def assertDecodes(self, data, tolerance, name):
        """On the plain path and on the fused one."""
        plain = PLAIN(data)
        self.assertWithin(plain, upright(data), tolerance, name)
        for seed in range(3):
            expected = ops.InceptionCrop()({"image": plain, "_seed": [seed, 0]})["image"]
            self.assertWithin(CROPPED(data, seed), expected, 0, name)

    @support.slow
    def test_real_images_equal_pillow(self):
        paths = [path for path in self.real("images").glob("*/*") if path.name != "LICENSE"]
        self.assertGreater(len(paths), 190)
        for path in paths:
            self.assertDecodes(path.read_bytes(), 1, path.name)

    def test_real_photos_equal_pillow_exactly(self):
        for path in sorted(self.real("flowers102/jpg").iterdir())[::40]:
            self.assertDecodes(path.read_bytes(), 0, path.name)

    def test_real_photos_equal_big_vision(self):
        expected = np.load(self.real("expected/big_vision_ops.npz"))
        for key in expected:
            name, spec = key.split("|", 1)
            data = (self.real("flowers102/jpg") / name).read_bytes()
            for native in (True, False):
                actual = tfext.pipeline(f"decode|{spec}", native=native)({"image": data})["image"]
                self.assertWithin(actual, expected[key], 1, key)

    def test_formats(self):
        rgba, frames = np.dstack([PHOTO, PHOTO[..., :1]]), [Image.fromarray(255 - PHOTO)]
        files = {
            "lossy WebP": support.encode(PHOTO, "WEBP"),
            "lossless WebP": support.encode(PHOTO, "WEBP", lossless=True),
            "WebP with alpha": support.encode(rgba, "WEBP"),
            "animated WebP": support.encode(PHOTO, "WEBP", save_all=True, append_images=frames),
            "animated GIF": support.encode(PHOTO, "GIF", save_all=True, append_images=frames),
            "BMP": support.encode(PHOTO[:, :33], "BMP"),
            "BMP of 32 bits": support.encode(rgba, "BMP"),
            "PNG with alpha": support.encode(rgba, "PNG"),
            "grey JPEG": support.encode(PHOTO[..., 0]),
            "progressive JPEG": support.encode(PHOTO, progressive=True),
            "JPEG with a trailer": JPEG + b"\0\0trailer of a phone" * 9,
        }
        for name, data in files.items():
            self.assertDecodes(data, 0, name)

    @parameterized.parameters((1, "L"), (4, "RGBA"))
    def test_channels(self, channels, mode):
        decode, rgba = graph(f"decode({channels})"), np.dstack([PHOTO, PHOTO[..., :1]])
        cmyk = support.encode(Image.fromarray(PHOTO).convert("CMYK"))
        for data in (JPEG, cmyk, support.encode(rgba, "PNG"), support.encode(PHOTO, "GIF")):
            self.assertWithin(decode(data), np.atleast_3d(upright(data, mode)), 1)

    @support.slow
    def test_every_orientation(self):
        spec = "resize_small(40, 'bilinear', True)|random_crop(30)|flip_lr"
        fused = [graph(f"decode|{spec}", native=native) for native in (True, False)]
        for orientation in range(1, 9):
            for format, endian in [("JPEG", "<"), ("JPEG", ">"), ("PNG", "<"), ("WEBP", ">")]:
                data = turned(orientation, format, endian)
                self.assertDecodes(data, 0, (orientation, format))
                expected = tfext.pipeline(spec)({"image": upright(data), "_seed": [0, 0]})["image"]
                for function in fused[: 1 if format == "WEBP" else 2]:
                    self.assertWithin(function(data), expected, 1, (orientation, format))
        self.assertSame(
            ops.Decode(exif=False)({"image": turned(6)})["image"], support.pillow(turned(6))
        )

    def test_a_mask_belongs_to_the_upright_image(self):
        crop = tfext.pipeline("decode|central_crop(50)")
        self.assertEqual(
            crop({"image": turned(6), "mask": np.zeros((113, 87))})["mask"].shape, (50, 50)
        )
        with self.assertFails('"image" is 113x87, but "mask" is 87x113'):
            crop({"image": turned(6), "mask": np.zeros((87, 113))})

    def test_downscale_is_close_and_never_too_small(self):
        reduced, full = (
            graph(f"decode(downscale={d})|resize(20, antialias=True)") for d in (True, False)
        )
        for data in (JPEG, *map(turned, range(1, 9))):
            error = reduced(data).astype(float) - full(data)
            self.assertBetween(np.sqrt(np.mean(error**2)), 0.01, 12)
        near = [
            tfext.pipeline(f"decode(downscale={d})|resize(46)")({"image": JPEG})
            for d in (True, False)
        ]
        self.assertSame(*near)

    def test_masks_give_their_stored_values(self):
        indices = support.noise(5, 7)
        palette = Image.fromarray(indices, "P")
        palette.putpalette(support.noise(768).tobytes())
        deep = indices.astype(np.uint16) * 200 + 3
        cases = [
            (support.encode(palette, "PNG", transparency=3), indices),
            (support.encode(indices, "PNG"), indices),
            (support.encode(deep, "PNG"), deep),
            (support.encode(indices > 99, "PNG"), indices > 99),
            (png(2, 1, 4, 0, b"\0\x3c"), [[3, 12]]),
            (support.encode(PHOTO, "PNG"), PHOTO),
        ]
        for data, expected in cases:
            self.assertWithin(ops.Decode()({"mask": data})["mask"], np.atleast_3d(expected))

    def test_real_palette_and_grey_masks(self):
        decode = support.traced(ops.Decode(), {"mask": b""})
        for path in self.real("images/pngsuite").glob("*3p*.png"):
            self.assertWithin(
                decode({"mask": path.read_bytes()})["mask"][..., 0], Image.open(path), 0, path
            )

    def test_takes_a_byte_vector_and_passes_decoded_images(self):
        decoded = ops.Decode()({"image": np.frombuffer(JPEG, np.uint8)})
        self.assertSame(decoded["image"], support.pillow(JPEG))
        self.assertIs(ops.Decode()(decoded)["image"], decoded["image"])

    @parameterized.parameters(
        (b"", "is empty"),
        (b"hello, this is text", "is not a JPEG"),
        (JPEG[:40], "is truncated"),
        (JPEG[:-200], "is truncated"),
        (turned(6)[:-200], "is truncated"),
        (support.encode(PHOTO, "PNG")[:-200], "is truncated"),
        (png(40000, 30000, 8, 2, b""), "declares 30000x40000 pixels, more than max_pixels"),
    )
    def test_bad_files_are_named_wherever_the_crop_falls(self, data, cause):
        with self.assertFails(f'cat.jpg: decode: "image" {cause}'):
            tfext.pipeline("decode|central_crop(4)")({"image": data, "file_name": "cat.jpg"})

    def test_the_pixel_limit_is_adjustable(self):
        with self.assertFails("max_pixels=10799"):
            ops.Decode(max_pixels=90 * 120 - 1)({"image": JPEG})

    @support.slow
    def test_fuzzed_headers_give_a_sound_answer_or_an_error(self):
        random, num_valid = np.random.default_rng(0), 0
        files = [turned(6, format) for format in ("JPEG", "PNG")]
        inspect = tf.function(lambda data: codecs.inspect(data, Decoding(2**29, exif=True)))
        for trial in range(2500):
            data = bytearray(files[trial % 2][: random.choice([random.integers(120), 10**6])])
            for place in random.integers(-60, 100, size=3) if len(data) > 100 else ():
                data[place] = random.choice([0, 0x7F, 0x80, 0xFF, random.integers(256)])
            try:
                header = inspect(tf.constant(bytes(data)))
            except tf.errors.InvalidArgumentError as error:
                self.assertIn("Invalid JPEG", error.message)  # libjpeg's verdict, and only that.
                continue
            self.assertBetween(int(header.orientation), 1, 8)
            self.assertTrue(header.message != "" or min(header.size) > 0)
            num_valid += int(header.message == "")
        self.assertGreater(num_valid, 500)


if __name__ == "__main__":
    support.main()
