"""Folders whose images are .npy files."""

import io

import numpy as np
from absl.testing import parameterized

import tfext
from tests import support


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


class ArrayFolderTest(support.TestCase):
    @parameterized.parameters(("uint8", (3,)), ("float32", (13,)), ("uint16", ()))
    def test_arrays_are_the_images(self, dtype, channels):
        cat = support.noise(4, 6, *channels).astype(dtype)
        dog = np.asfortranarray(support.noise(8, 5, *channels).astype(dtype))
        folder = tfext.Folder(support.tree({"cat/a.npy": npy(cat), "dog/a.NPY": npy(dog)}))
        self.assertEqual(folder.class_names, ["cat", "dog"])
        self.assertSame([row["image"] for row in support.rows(tfext.load(folder))], [cat, dog])

    def test_they_take_the_steps_of_any_image_and_can_be_mixed(self):
        arrays = [support.noise(4, 6, 3), support.noise(4, 6, 1)]
        folders = [tfext.Folder(support.tree({"a.npy": npy(array)})) for array in arrays]
        (row,) = support.rows(tfext.load(folders[0], preprocess="decode|flip_lr(1)"))
        self.assertSame(row["image"], arrays[0][:, ::-1])
        rows = support.rows(tfext.load(tfext.Mix(folders)))
        self.assertSame([row["image"] for row in rows], arrays)

    def test_a_damaged_array_is_named_and_can_be_skipped(self):
        content = npy(support.noise(4, 6, 3))
        folder = tfext.Folder(support.tree({"a.npy": content, "b.npy": content[:-1]}))
        with self.assertFails("b.npy: .*cannot be parsed"):
            support.rows(tfext.load(folder))
        self.assertLen(support.rows(tfext.load(folder, on_error="skip")), 1)

    def test_arrays_beside_images(self):
        content = npy(support.noise(4, 6, 3))
        self.assertLen(tfext.Folder(support.tree({"a.png": None, "a.npy": content})), 1)
        root = support.tree({"preview.png": None, "a.npy": content, "b.npy": content})
        with self.assertRaisesRegex(ValueError, "both arrays .*ignore='.png'"):
            tfext.Folder(root)
        self.assertLen(tfext.Folder(root, ignore=".png"), 2)

    def test_a_preview_that_is_named_like_one_array(self):
        arrays = dict.fromkeys(["1.npy", "2.npy", "3.npy"], npy(support.noise(4, 6, 3)))
        with self.assertRaisesRegex(ValueError, r"both arrays \(2.npy\) and images \(1.png\)"):
            tfext.Folder(support.tree(arrays | {"1.png": None}))

    @parameterized.parameters(
        ([np.zeros([9, 4, 4, 3])], "0.npy: an array of rank 4 is not one image"),
        ([np.zeros([4, 4]), np.zeros([4, 4], np.uint8)], "1.npy: it is uint8 .*0.npy is float64"),
        ([np.array([[None]])], "0.npy: its type object"),
    )
    def test_errors(self, arrays, problem):
        files = {f"{number}.npy": npy(array) for number, array in enumerate(arrays)}
        with self.assertRaisesRegex(ValueError, problem):
            tfext.Folder(support.tree(files))


if __name__ == "__main__":
    support.main()
