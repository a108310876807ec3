"""A TFDS `data_dir` at a URL gives the dataset that TFDS itself picks from the same tree on a disk.

The bucket is TensorFlow's ram:// file system, which can be listed and written.
"""

import functools
import itertools
import json
import os
import shutil
from unittest import mock

import tensorflow_datasets as tfds
from absl.testing import parameterized
from tensorflow_datasets.core import registered

import tfext
from tests import servers, support
from tfext import storage
from tfext.opening import tfds_builds
from tfext.scripts.support import synthetic

CONFIGS = ("", "/a", "/b", "/old", "/absent")
VERSIONS = ("", ":1.0.0", ":1.1.0", ":3.0.0", ":1.0.*", ":1.*.*", ":*.*.*", ":3.*.*")
REFUSED = ("refuses", None)


class OwnName(tfds.core.GeneratorBasedBuilder, skip_registration=True):
    """Its one example is the full name of its build."""

    def _info(self):
        features = {"origin": tfds.features.Text(), "label": tfds.features.ClassLabel(names=["x"])}
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, dl_manager):
        return {"train": self._generate_examples()}

    def _generate_examples(self):
        yield 0, {"origin": self.info.full_name, "label": 0}


def define(name, version, configs=(), default=None):
    """Returns a new builder class."""
    members = {
        "__module__": __name__,
        "name": name,
        "VERSION": tfds.core.Version(version),
        "BUILDER_CONFIGS": [tfds.core.BuilderConfig(name=config) for config in configs],
        "DEFAULT_BUILDER_CONFIG_NAME": default,
    }
    return type(name, (OwnName,), members)


# The code that is imported. "plain_files" and "configs_files" have none.
define("plain_code", "1.1.0")
define("configs_code", "1.1.0", ["a", "b"], default="b")


@functools.cache
def disk():
    """Returns a data_dir with builds by earlier and later code. Its default config is "old"."""
    root = support.folder()

    def build(name, version, config=None):
        with registered.skip_registration():
            configs = ("old", "a", "b") if config else ()
            builder_class = define(name, version, configs)
        builder_class(data_dir=root, config=config).download_and_prepare()

    for name in ("plain_code", "plain_files"):
        for version in ("1.0.0", "1.0.9", "1.0.10", "2.0.0"):
            build(name, version)
    for name in ("configs_code", "configs_files"):
        for config, version in (("a", "1.1.0"), ("b", "1.0.0"), ("old", "1.0.0"), ("old", "1.2.0")):
            build(name, version, config)
    return root


def new_bucket(folder=None):
    """Returns the URL of a copy of a folder, or of nothing."""
    url = f"ram://{support.folder().name}"
    for path in folder.rglob("*") if folder else ():
        if path.is_file():
            storage.write(f"{url}/{path.relative_to(folder)}", path.read_bytes())
    return url


def what_tfds_does(name):
    """Returns "opens", "builds" or "refuses", and the folder below the data_dir on the disk."""
    try:
        builder = tfds.builder(name, data_dir=disk())
    except (AssertionError, ValueError):
        return REFUSED
    return "opens" if builder.is_prepared() else "builds", os.path.relpath(builder.data_dir, disk())


def origins(source):
    return [row["origin"].decode() for row in support.rows(tfext.load(source))]


class WouldBuild(Exception):
    pass


class ChoiceTest(support.TestCase):
    def setUp(self):
        super().setUp()

        def refuse_to_build(builder, manual_dir):
            raise WouldBuild(builder.info.full_name)

        self.enter_context(mock.patch.object(tfds_builds, "_build", refuse_to_build))

    def what_tfext_does(self, name, url):
        try:
            (file,) = tfext.source(name, "train", data_dir=url).facts.files
        except WouldBuild as error:
            return "builds", str(error)
        except (AssertionError, ValueError) as error:
            self.assertIn(url, str(error))
            return REFUSED
        return "opens", os.path.dirname(file).removeprefix(f"{url}/")

    @parameterized.parameters("plain_code", "plain_files", "configs_code", "configs_files")
    def test_a_bucket_gives_what_a_disk_gives(self, dataset):
        url = new_bucket(disk())
        for config, version in itertools.product(CONFIGS, VERSIONS):
            name = dataset + config + version
            self.assertEqual(self.what_tfext_does(name, url), what_tfds_does(name), name)

    @parameterized.parameters(
        ("plain_code:1.*.*", "plain_code/1.0.10"),
        ("PlainFiles", "plain_files/2.0.0"),
        ("configs_code:1.0.0", "configs_code/b/1.0.0"),
        ("configs_code/old", "configs_code/old/1.2.0"),
        ("configs_files/config=b", "configs_files/b/1.0.0"),
    )
    @support.slow
    def test_the_records_are_those_of_tfds_load(self, name, origin):
        (expected,) = tfds.load(name, split="train", data_dir=disk(), download=False)
        self.assertEqual(expected["origin"].numpy().decode(), origin)
        source = tfext.source(name, "train", data_dir=new_bucket(disk()))
        self.assertEqual((origins(source), source.class_names), ([origin], ["x"]))

    @support.slow
    def test_a_web_server_gives_the_same_unless_that_takes_a_listing(self):
        server = self.enter_context(servers.Web(disk()))
        datasets = ("plain_code", "plain_files", "configs_code", "configs_files")
        names = map("".join, itertools.product(datasets, CONFIGS[:4], (":1.0.0", ":1.1.0")))
        for name in (*names, "plain_code", "configs_code", "configs_code/a"):
            expected = what_tfds_does(name)
            if expected[0] == "builds":
                expected = REFUSED
            self.assertEqual(self.what_tfext_does(name, server.url), expected, name)
        for name in ("plain_code:1.*.*", "plain_files", "configs_code/old"):
            with self.assertRaisesRegex(ValueError, "lists no folder. Name the exact version"):
                tfext.source(name, data_dir=server.url)

    @support.slow
    def test_a_signed_web_server_that_refuses_hidden_files(self):
        server = self.enter_context(servers.Web(disk()))
        server.query = "signature=secret"
        server.mishap = lambda name: 403 if ".config" in name else None
        url = f"{server.url}?{server.query}"
        source = tfext.source("configs_code:1.0.0", "train", data_dir=url)
        self.assertEqual(origins(source), ["configs_code/b/1.0.0"])
        for name in ("configs_code:3.0.0", "plain_files:3.0.0", "plain_files"):
            with self.assertRaises((AssertionError, ValueError)) as caught:
                tfext.source(name, data_dir=url)
            self.assertNotIn("secret", str(caught.exception))

    @parameterized.product(
        function=("is_folder", "subfolders", "read"), error=(PermissionError, storage.StoreError)
    )
    def test_a_failure_of_the_store_is_not_taken_for_a_missing_build(self, function, error):
        url = new_bucket(disk())
        works = getattr(storage, function)

        def fail_at_url(path):
            if path.startswith(url):
                raise error("403")
            return works(path)

        with mock.patch.object(storage, function, fail_at_url), self.assertRaises(error):
            tfext.source("plain_code:1.*.*", data_dir=url)

    def test_unfinished_and_unrelated_builds_are_passed_over(self):
        url = new_bucket(disk())
        storage.remove(f"{url}/plain_code/1.0.10/dataset_info.json")
        storage.write(f"{url}/plain_code/2.0.0/features.json", b"damaged")
        self.assertEqual(
            self.what_tfext_does("plain_code:1.*.*", url), ("opens", "plain_code/1.0.9")
        )

    def test_errors_say_what_is_there(self):
        url = new_bucket(disk())
        default_config = json.dumps({"default_config_name": "../../elsewhere"}).encode()
        storage.write(f"{url}/configs_files/.config/metadata.json", default_config)
        for name, message in (
            ("configs_files/old:3.*.*", "configs_files/old has only: 1.0.0, 1.2.0"),
            ("configs_files/absent", "configs_files has only: a, b, old"),
            ("nothing", 'no build of "nothing".* Import its builder'),
            ("configs_files", 'metadata.json: "../../elsewhere" is not the name of a config'),
            ("someone:plain_code", "has a namespace"),
        ):
            with self.assertRaisesRegex(ValueError, message):
                tfext.source(name, data_dir=url)


@support.slow
class BuildingTest(support.TestCase):
    def test_a_new_build_is_uploaded_once_with_its_default_config(self):
        url = new_bucket()
        source = tfext.source("configs_code", "train", data_dir=url)
        self.assertEqual(origins(source), ["configs_code/b/1.1.0"])
        saved = json.loads(storage.read(f"{url}/configs_code/.config/metadata.json"))
        self.assertEqual(saved, {"default_config_name": "b"})
        with mock.patch.object(tfds_builds, "_build", side_effect=WouldBuild):
            for name in ("configs_code", "configs_code:1.*.*", "configs_code/b:1.1.0"):
                self.assertLen(tfext.source(name, "train", data_dir=url), 1)

    def test_a_build_from_other_files_is_refused_as_on_a_disk(self):
        manual_dir = support.folder()
        synthetic.write_flowers(manual_dir)
        url = new_bucket()
        for _ in range(2):
            tfext.source("flowers102", "train", data_dir=url, manual_dir=manual_dir)
        first, second = sorted(manual_dir.rglob("image_*.jpg"))[:2]
        shutil.copy(first, second)
        with self.assertRaisesRegex(ValueError, f"{url}/flowers102/.* was built from other files"):
            tfext.source("flowers102", "train", data_dir=url, manual_dir=manual_dir)


if __name__ == "__main__":
    support.main()
