"""Says what is at a path that no kind claims, and what to do with it."""

from tfext.opening.dataset_path import DatasetPath
from tfext.opening.kind import is_shard_file

_DESCRIPTIONS_BY_EXTENSION = {
    (".zip", ".7z", ".rar"): "an archive. Unpack it",
    (".npz", ".h5", ".hdf5", ".mat", ".pkl", ".pt"): "stored arrays. Load them into a dict",
    (".xlsx", ".xls", ".ods"): "a spreadsheet. Save it as a CSV",
    (".xml",): "XML without its images. For VOC's, name the folder that holds both",
    (".arrow", ".feather"): "an Arrow file. Save it as Parquet",
}


def refuse(place: DatasetPath) -> None:
    """Raises if the path holds a format that is not read, or has data only in subfolders."""
    for extensions, description in _DESCRIPTIONS_BY_EXTENSION.items():
        if any(name.lower().endswith(extensions) for name in place.top_files):
            raise ValueError(
                f"{place.path}: tfext does not read what it holds, which is {description}."
            )
    if not place.is_folder and place.files_ending(".txt"):
        raise ValueError(
            f"{place.path}: a text file is not read by itself. Give a list of videos to "
            "tfext.Videos, and save other rows as a CSV."
        )
    data_files = list(filter(is_shard_file, place.files))
    json_files = place.files_ending(".json")
    if place.is_folder and json_files and not data_files:
        raise ValueError(
            f"{place.path}: it holds no data, unless in JSON such as {json_files[0]}. Name that "
            "file, or give it to tfext.Table or tfext.Coco."
        )
    if data_files and all("/" in name for name in data_files):
        raise ValueError(
            f"{place.path}: no data lies directly in it. Name the subfolder, such as that of "
            f"{data_files[0]}."
        )
