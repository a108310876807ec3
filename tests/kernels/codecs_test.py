"""The native decoder against Pillow and against its fallback, on files of every kind."""

import gzip
import io
import struct
import zlib
from unittest import mock

import numpy as np
import tensorflow as tf
from absl.testing import parameterized
from PIL import Image, ImageOps

import tfext
from tests import support
from tfext import ops
from tfext.kernels import library

PHOTO = np.asarray(Image.fromarray(support.noise(6, 8, 3)).resize((50, 40), Image.BICUBIC))
RGBA = np.dstack([PHOTO, PHOTO[::-1, :, :1]])
JPEG, PNG = support.encode(PHOTO), support.encode(PHOTO, "PNG")


def decode(data, native=True, **options):
    return tfext.pipeline([ops.Decode(**options)], native=native)({"image": data})["image"].numpy()


def pillow_upright(data, mode="RGB"):
    return np.asarray(
        ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGBA").convert(mode)
    )


def sideways_files():
    """Returns files that each state the orientation 6 in another unusual way."""
    exif = Image.Exif()
    exif[0x0112] = 6
    segment = b"\xff\xe1" + struct.pack(">H", len(exif.tobytes()) + 2) + exif.tobytes()
    scan = JPEG.index(b"\xff\xda")
    return {
        "EXIF after the tables": JPEG[:scan] + segment + JPEG[scan:],
        "stray bytes before EXIF": JPEG[:20] + b"\0\1\2" + segment + JPEG[20:],
        "XMP": support.encode(PHOTO, xmp=b'<a tiff:Orientation="6"/>'),
        "eXIf after IDAT": PNG[:-12] + support.png_chunk(b"eXIf", exif.tobytes()[6:]) + PNG[-12:],
    }


class NativeTest(support.TestCase):
    def test_the_codecs_are_built(self):
        self.assertEqual(library.missing_codecs(), "")

    def test_other_formats_equal_pillow(self):
        palette = Image.fromarray(PHOTO).convert("P")
        files = [support.encode(PHOTO, format) for format in ("TIFF", "AVIF", "PPM", "TGA", "QOI")]
        files += [support.encode(image, "BMP") for image in (palette, PHOTO[..., 0], RGBA)]
        files += [
            support.encode(palette, "GIF", transparency=palette.getpixel((0, 0))),
            PNG[:-12],
            JPEG[:-2] + bytes(99),
        ]
        files += [support.encode(PHOTO, "TIFF", tiffinfo={0x0112: 6})]
        for number, data in enumerate(files):
            self.assertWithin(decode(data), pillow_upright(data), 0, number)
            self.assertWithin(decode(data, channels=4), pillow_upright(data, "RGBA"), 0, number)
        self.assertSame(
            ops.Decode()({"mask": files[8]})["mask"][..., 0],
            np.asarray(Image.open(io.BytesIO(files[8]))),
        )

    def test_no_other_program_is_started(self):
        with self.assertFails("is not a JPEG, a PNG or any other image"):
            decode(support.encode(PHOTO, "EPS"))

    def test_real_awkward_files_equal_pillow(self):
        paths = [
            p
            for kind in ("bmp", "gif", "orientation", "png", "jpeg_no")
            for p in self.real("awkward").glob(f"{kind}_*")
        ]
        self.assertLen(paths, 13)
        for path in paths:
            data = path.read_bytes()
            self.assertWithin(decode(data, channels=4), pillow_upright(data, "RGBA"), 0, path.name)

    def test_real_200_megapixels(self):
        data = gzip.decompress(self.real("awkward/jpeg_200_megapixels.jpg.gz").read_bytes())
        self.assertEqual(
            tfext.pipeline("decode|central_crop(8)")({"image": data})["image"].shape, (8, 8, 3)
        )

    def test_real_pngs_equal_the_fallback_in_every_form(self):
        forms = [ops.Decode(4), ops.Decode(0), ops.Decode(dtype="uint16", background=(9, 99, 255))]

        def every_form(data, native):
            images = [tfext.pipeline([op], native=native)({"image": data})["image"] for op in forms]
            return images, tfext.pipeline("decode", native=native)({"mask": data})["mask"]

        ours = tf.function(lambda data: every_form(data, native=True))
        fallback = tf.function(lambda data: every_form(data, native=False))
        for path in self.real("images/pngsuite").glob("*.png"):
            data = tf.constant(path.read_bytes())
            with self.subTest(path.name):
                self.assertSame(ours(data), fallback(data))

    def test_a_cut_before_an_end_marker_is_an_error_or_if_allowed_a_warning(self):
        root = support.tree({"cut.jpg": JPEG[:-150] + JPEG[-2:]})
        with self.assertFails("some of its pixels are grey"):
            decode((root / "cut.jpg").read_bytes())
        with support.stderr_to(log := support.folder() / "log"):
            self.assertLen(support.rows(tfext.load(root, preprocess="decode(strict=False)")), 1)
        self.assertRegex(log.read_text(), "warning: .*cut.jpg: decode.* is truncated or damaged")
        self.assertRegex(support.run_command("check", root)[0], "cut.jpg: .*\n.* 1 problem")

    def test_the_graph_holds_no_python_and_no_header_ops(self):
        dataset = tf.data.Dataset.from_tensors({"image": support.encode(PHOTO, "TIFF")})
        pipeline = tfext.pipeline("decode|central_crop(8)")
        graph = str(
            tf.function(pipeline).get_concrete_function(dataset.element_spec).graph.as_graph_def()
        )
        self.assertNotRegex(graph, "PyFunc|Substr|DecodeJpeg")
        iterator = iter(dataset.repeat(2).map(pipeline))
        checkpoint = tf.train.Checkpoint(iterator=iterator)
        path = checkpoint.save(str(support.folder() / "checkpoint"))
        rest = list(iterator)
        checkpoint.restore(path)
        self.assertSame(list(iterator), rest)

    def test_without_a_codec_tensorflow_decodes_and_explain_says_what_to_install(self):
        pipeline, given = tfext.pipeline("decode|resize(9)"), {"image": JPEG}
        expected = pipeline(given)
        without_jpeg = library.kernels(True), "libjpeg-turbo"
        with mock.patch.object(library, "_load", return_value=without_jpeg):
            self.assertRegex(pipeline.explain(), "TensorFlow's decoder.*install libjpeg-turbo")
            self.assertSame(pipeline(given), expected)


@parameterized.parameters(True, False)
class NativeAndFallbackTest(support.TestCase):
    def test_orientation_wherever_it_is_stated(self, native):
        for name, data in sideways_files().items():
            self.assertEqual(pillow_upright(data).shape, (50, 40, 3), name)
            self.assertWithin(decode(data, native), pillow_upright(data), 0, name)

    def test_alpha_is_opaque_where_the_file_has_none(self, native):
        files = [support.encode(PHOTO[..., 0] > 99, "PNG"), support.encode(RGBA * 0, "BMP")]
        if not native:
            files.pop()  # The fallback reads no BMP.
        for data in files:
            self.assertSame(decode(data, native, channels=4)[..., 3], np.full((40, 50), 255))

    def test_background_and_16_bits(self, native):
        behind = Image.new("RGBA", (50, 40), (255, 0, 99))
        expected = np.asarray(Image.alpha_composite(behind, Image.fromarray(RGBA)))[..., :3]
        flat = decode(support.encode(RGBA, "PNG"), native, background=(255, 0, 99))
        self.assertWithin(flat, expected, 1)
        deep = PHOTO[..., 0].astype(np.uint16) * 251
        wide = decode(support.encode(deep, "PNG"), native, channels=1, dtype="uint16")
        self.assertSame((wide[..., 0], wide.dtype == np.uint16), (deep, True))
        self.assertSame(decode(PNG, native, dtype="uint16"), PHOTO.astype(np.uint16) * 257)

    def test_a_cut_below_the_crop_is_an_error(self, native):
        pipeline = tfext.pipeline("decode|central_crop(2)", native=native)
        progressive = support.encode(PHOTO, progressive=True)
        for data in (JPEG[:-30], PNG[:-99], progressive[: progressive.rindex(b"\xff\xda")]):
            with self.assertFails("is truncated"):
                pipeline({"image": data})


class FallbackTest(support.TestCase):
    def test_other_formats_are_refused_by_name(self):
        for format in ("WebP", "GIF", "BMP", "TIFF"):
            with self.assertFails(f"is a {format}, which only tfext's own decoder reads"):
                decode(support.encode(PHOTO, format), False)
        with self.assertFails("is not a JPEG or PNG"):
            decode(support.encode(PHOTO, "PPM"), False)

    def test_real_jpegs_and_pngs_equal_the_native_decoder(self):
        fallback = support.traced(tfext.pipeline("decode", native=False), {"image": b""})
        paths = [*self.real("images").glob("*/*rientation*"), *self.real("awkward").glob("orient*")]
        for path in [*paths, *sorted(self.real("flowers102/jpg").iterdir())[::300]]:
            data = path.read_bytes()
            self.assertWithin(fallback({"image": data})["image"], decode(data), 0, path.name)


class FlatPngTest(support.TestCase):
    @parameterized.parameters((0, 1), (4, 2), (2, 3), (6, 4))
    def test_paeth_rows_that_are_mostly_zeros_equal_pillow(self, colour_type, channels):
        shape = 40, 1 + 70 * channels
        rows = support.noise(*shape) * (support.noise(*shape, seed=1) < 3)
        rows[:, 0] = 4
        header = struct.pack(">IIBBxxx", 70, 40, 8, colour_type)
        chunks = {b"IHDR": header, b"IDAT": zlib.compress(rows.tobytes()), b"IEND": b""}
        png = b"\x89PNG\r\n\x1a\n" + b"".join(map(support.png_chunk, chunks, chunks.values()))
        decoded = tfext.ops.Decode(channels=4)({"image": png})["image"]
        self.assertSame(decoded, support.pillow(png, "RGBA"))


if __name__ == "__main__":
    support.main()
