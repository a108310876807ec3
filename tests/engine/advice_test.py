"""A mistake in a spec gets advice that works."""

import re

from absl.testing import parameterized

import tfext
from tests import support
from tfext.engine import op_names
from tfext.engine.registry import BUILT_IN


class AdviceTest(support.TestCase):
    def error_of(self, spec):
        with self.assertRaises((TypeError, ValueError)) as caught:
            tfext.pipeline(spec)
        return str(caught.exception)

    @parameterized.parameters(
        ("random_flip", "flip_lr"),
        ("random_rotation(0.1)", "rotate((-15, 15))"),
        ("RandomResizedCrop(224)", "inception_crop(224"),
        ("center_crop(224)", "central_crop(224)"),
        ("to_tensor", "value_range(0, 1)|channels_first"),
        ("HorizontalFlip(p=0.5)", "flip_lr"),
        ("stateless_random_flip_up_down", "flip_ud"),
        ("RandomCrop(8)", "Did you mean random_crop?"),
        ("RandomGrayscale", "Did you mean grayscale?"),
        ("resise(3)", "Did you mean resize?"),
        ("normalise", "Did you mean normalize?"),
        ("one_hot(3)", "Did you mean onehot?"),
    )
    def test_another_name_gets_our_form_and_no_list(self, spec, advice):
        message = self.error_of(spec)
        self.assertIn(advice, message)
        self.assertNotIn("The ops", message)

    @parameterized.parameters("RandomFog", "elastic_transform", "random")
    def test_without_a_good_suggestion_the_ops_are_listed(self, name):
        self.assertRegex(self.error_of(name), r'"\. tfext.numpy_step.*The ops: affine, ')

    def test_every_equivalent_is_a_valid_spec_for_a_name_that_is_not_ours(self):
        for spec, names in op_names.EQUIVALENTS.items():
            tfext.pipeline(spec)
            self.assertNoCommonElements(names.split(), BUILT_IN)

    @parameterized.parameters(
        ("resize(32, 48)", "resize((32, 48))"),
        ("resize(32, 32, method='area')", 'resize((32, 32), method="area")'),
        ("random_crop(3, 4)", "random_crop((3, 4))"),
        ("inception_crop(224, 224)", "inception_crop((224, 224))"),
        ("rotate(-15, 15)", "rotate((-15, 15))"),
        ("brightness(0.8, 1.2)", "brightness((0.8, 1.2))"),
    )
    def test_two_numbers_in_place_of_a_pair(self, spec, advice):
        self.assertEndsWith(self.error_of(spec), f"write {advice}.")

    def test_no_pair_is_advised_where_it_would_fail_too(self):
        self.assertNotIn("write", self.error_of("resize_small(3, 3)"))

    @support.slow
    def test_a_folders_label(self):
        folder = support.tree({"a/0.png": None, "b/1.png": None})
        for before, step in [("", "onehot(2)"), ("", "mixup"), ("onehot(2, 'label')", "mixup")]:
            with self.assertRaisesRegex(KeyError, 'Write .*key="label"') as caught:
                tfext.load(folder, preprocess=f"decode|{before}|{step}", batch_size=2)
            advised = re.search(r"Write (.*\))", str(caught.exception))[1].replace("N", "2")
            batches = tfext.load(folder, preprocess=f"decode|{before}|{advised}", batch_size=2)
            self.assertEqual(batches.element_spec["label"].shape, (2, 2))


if __name__ == "__main__":
    support.main()
