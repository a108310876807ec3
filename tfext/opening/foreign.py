"""Says what is at a path that no kind claims, and what to do with it."""

import os

from tfext.opening.dataset_path import DatasetPath
from tfext.sources import shards

_DESCRIPTIONS_BY_EXTENSION = {
    (".zip", ".7z", ".rar"): "an archive. Unpack it",
    (".npz", ".h5", ".hdf5", ".mat", ".pkl", ".pt"): "stored arrays. Load them into a dict",
    (".xlsx", ".xls", ".ods"): "a spreadsheet. Save it as a CSV",
    (".xml",): "XML without its images. For VOC's, name the folder that holds both",
    (".arrow", ".feather"): "an Arrow file. Save it as Parquet",
}


def describe(place: DatasetPath) -> str | None:
    """Returns the sentences for an error, or None if the files may be TFRecords of any name."""
    for extensions, description in _DESCRIPTIONS_BY_EXTENSION.items():
        if any(name.lower().endswith(extensions) for name in place.top_files):
            return f"tfext does not read what it holds, which is {description}."
    if place.is_folder and not any(map(shards.is_data_file, place.top_files)):
        for name in place.files:
            if shards.is_data_file(os.path.basename(name)):
                return f"no data lies directly in it. Name the subfolder, such as that of {name}."
    return None
