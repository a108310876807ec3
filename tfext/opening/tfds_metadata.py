"""Copies the metadata of TFDS builds from a URL to a disk, where TFDS's own code can work on it.

TFDS can read few kinds of store, and takes a failed listing for an empty folder. So it never sees
the URL: it picks a build and describes it from these copies, while the records stay where they are.
"""

import json
import os
from collections.abc import Iterator

import tensorflow_datasets as tfds
from tensorflow_datasets.core import load, naming, read_only_builder
from tensorflow_datasets.core.registered import DatasetNotFoundError

from tfext import storage

INFO_FILE = "dataset_info.json"
DEFAULT_CONFIG_FILE = ".config/metadata.json"  # In a dataset's folder, beside its configs.
_FEATURES_FILE = "features.json"


def copy_build(folder: str, local_folder: str) -> None:
    """Copies what `tfds.builder_from_directory` reads of the build in `folder`."""
    required = [INFO_FILE, _FEATURES_FILE]
    storage.overlapped(lambda name: _copy_file(folder, local_folder, name), required)
    features = json.loads(storage.read_text(os.path.join(local_folder, _FEATURES_FILE)))
    label_files = list(_label_file_names(features, ()))
    storage.overlapped(lambda name: _copy_if_present(folder, local_folder, name), label_files)
    _copy_if_served(folder, local_folder, "metadata.json")


def copy_candidates(name: str, root: str, local_root: str) -> None:
    """Makes `tfds.builder(name, data_dir=local_root)` pick what it would if `root` were on a disk.

    This copies the description of every finished build that TFDS may look at, and chooses none.
    """
    parsed_name, options = naming.parse_builder_name_kwargs(name)
    if parsed_name.namespace:
        raise ValueError(
            f'"{name}" has a namespace, so its data_dir must be on a disk, and not {root}. To read '
            "a build that is there, name the URL of its own folder."
        )
    dataset = parsed_name.name
    if not load._try_load_from_files_first(_find_builder_class(dataset), **options):  # noqa: SLF001
        return

    version = options.get("version")
    if not tfds.core.Version.is_valid(version) and storage.is_web(root):
        raise ValueError(
            f'"{name}" needs a list of the versions in {root}, but a web server lists no folder. '
            f'Name the exact version, as in "{name.partition(":")[0]}:1.0.0".'
        )
    builds = [
        f"{parent}/{candidate}"
        for parent in _find_config_folders(dataset, options.get("config"), root, local_root)
        for candidate in _list_versions(storage.join(root, parent), version)
    ]

    def copy_description(build: str) -> None:
        # An upload that was cut short lacks the info file, and is no build.
        if _copy_if_present(root, local_root, f"{build}/{INFO_FILE}"):
            _copy_if_present(root, local_root, f"{build}/{_FEATURES_FILE}")

    storage.overlapped(copy_description, builds)


def _find_builder_class(dataset: str) -> type[tfds.core.DatasetBuilder] | None:
    try:
        return tfds.builder_cls(dataset)
    except DatasetNotFoundError:
        return None


def _find_config_folders(dataset: str, config: str | None, root: str, local_root: str) -> list[str]:
    """Returns the folders, relative to `root`, that may hold the versions that are meant."""
    if config:
        return [f"{dataset}/{config}"]
    _copy_if_served(root, local_root, f"{dataset}/{DEFAULT_CONFIG_FILE}")
    default = read_only_builder._get_default_config_name(local_root, dataset)  # noqa: SLF001
    if not default:
        return [dataset]
    if os.path.isabs(default) or ".." in default.split("/"):
        file = storage.join(root, f"{dataset}/{DEFAULT_CONFIG_FILE}")
        raise ValueError(f'{file}: "{default}" is not the name of a config. Name the config.')
    return [dataset, f"{dataset}/{default}"]


def _list_versions(folder: str, version: str | None) -> list[str]:
    """Returns the versions in a folder, or an exact `version` alone, which takes no listing."""
    if version and tfds.core.Version.is_valid(version):
        return [version]
    subfolders = storage.subfolders(folder) if storage.is_folder(folder) else []
    return list(filter(tfds.core.Version.is_valid, subfolders))


def _copy_file(folder: str, local_folder: str, name: str) -> None:
    storage.write(os.path.join(local_folder, name), storage.read(storage.join(folder, name)))


def _copy_if_present(folder: str, local_folder: str, name: str) -> bool:
    """Returns whether the file exists. Any failure other than its absence is raised."""
    try:
        _copy_file(folder, local_folder, name)
    except FileNotFoundError:
        return False
    return True


def _copy_if_served(folder: str, local_folder: str, name: str) -> None:
    """Like `_copy_if_present`. Many web servers answer 403 for a file that is absent or hidden."""
    try:
        _copy_if_present(folder, local_folder, name)
    except PermissionError:
        if not storage.is_web(folder):
            raise


def _label_file_names(node: object, keys: tuple[str, ...]) -> Iterator[str]:
    """Yields the names that TFDS gives the files of class names, since a web server lists none.

    Args:
      node: A part of the parsed features.json.
      keys: The names of the features that lead to it.
    """
    if not isinstance(node, dict):
        return
    if "ClassLabel" in str(node.get("pythonClassName", node.get("type"))):
        feature_name = "-".join(keys).replace("/", ".") or "None"
        yield f"{feature_name}.labels.txt"
    for json_key, child in node.items():
        if json_key == "features":
            for name, feature in child.items():
                yield from _label_file_names(feature, (*keys, name) if name else keys)
        else:
            yield from _label_file_names(child, keys)
