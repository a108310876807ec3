"""A dataset from `load` names its labels, as Keras's `image_dataset_from_directory` does."""

import dataclasses

import keras
import numpy as np
from absl.testing import parameterized

import tfext
from tests import support

CLASSES = ["cat", "dog", "emu"]


def folder(*splits):
    return support.tree({f"{split}{name}/0.png": None for split in splits for name in CLASSES})


@dataclasses.dataclass(frozen=True)
class CountDown(tfext.ops.Op):
    key: tfext.ops.InKey = "label"
    outkey: tfext.ops.OutKey = "label"

    def apply(self, example, context):
        return {**example, self.outkey: 2 - example[self.key]}


class ClassNamesTest(support.TestCase):
    def test_they_are_those_of_keras(self):
        root = folder("")
        expected = keras.utils.image_dataset_from_directory(root, verbose=False).class_names
        names = tfext.load(root, batch_size=2, as_supervised=True).class_names
        self.assertEqual(names, expected)
        self.assertEqual({type(name) for name in names}, {str})

    def test_each_split_has_them(self):
        splits = tfext.load(folder("train/", "test/"))
        self.assertEqual([split.class_names for split in splits.values()], [CLASSES] * 2)

    @parameterized.parameters(
        ("remap([2, 0, 1], key='label')", False, "label"),
        ("remap([2, 0, 1], key='label')|remap({0: 4}, key='label')", True, None),
        ("remap([2, 0, 1], key='label')|onehot(3, 'label')", True, None),
        ("rename('label', 'y')|remap([1, 0, 2], key='y')", False, "y"),
        ("remap([2, 0, 1], inkey='label', outkey='y')", False, "label"),
        ("remap([2, 0, 1], inkey='label', outkey='y')", ("image", "y"), None),
        ([CountDown()], False, "label"),
        ([tfext.pipeline(CountDown(), images=["image"])], False, "label"),
    )
    def test_each_label_names_the_folder_of_its_image(self, steps, as_supervised, key):
        dataset = tfext.load(folder(""), preprocess=steps, as_supervised=as_supervised)
        labels = [element[1 if as_supervised else key] for element in support.rows(dataset)]
        numbers = [np.argmax(label) if label.ndim else label for label in labels]
        self.assertEqual([dataset.class_names[number] for number in numbers], CLASSES)

    @parameterized.parameters(
        ("remap([0, 0, 1], key='label')", ["cat or dog", "emu"]),
        ("remap([-1, 0, 2], key='label')", ["dog", "", "emu"]),
        ("remap({0: 2000000000}, key='label')", []),
        ("copy('file_name', 'label')", []),
    )
    def test_merged_dropped_and_replaced_labels(self, spec, expected):
        self.assertEqual(tfext.load(folder(""), preprocess=spec).class_names, expected)

    def test_choosing_among_labels_renumbers_none(self):
        source = tfext.source([{"labels": [0, 1, 2]}])
        source.class_names = CLASSES
        dataset = tfext.load(source, preprocess="choice(3, key='labels')")
        self.assertEqual(dataset.class_names, CLASSES)

    def test_a_source_without_classes_has_none(self):
        self.assertEqual(tfext.load([{"x": 1}]).class_names, [])


if __name__ == "__main__":
    support.main()
