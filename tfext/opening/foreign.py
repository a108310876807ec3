"""Recognises files that tfext does not read, so that an error can say what to do with them."""

from collections.abc import Sequence

_DESCRIPTIONS_BY_EXTENSION = {
    (".zip", ".7z", ".rar"): "an archive. Unpack it",
    (".npy", ".npz", ".h5", ".hdf5", ".mat", ".pkl", ".pt"): "stored arrays. Load them into a dict",
    (".xlsx", ".xls", ".ods"): "a spreadsheet. Save it as a CSV",
    (".xml",): "XML without its images. For VOC's, name the folder that holds both",
    (".arrow", ".feather"): "an Arrow file. Save it as Parquet",
}


def is_saved_by_hugging_face(names: Sequence[str]) -> bool:
    """Returns whether a folder's file names are those that `datasets`' `save_to_disk` writes."""
    is_one_split = "state.json" in names and any(name.endswith(".arrow") for name in names)
    return is_one_split or "dataset_dict.json" in names


def describe(names: Sequence[str]) -> str | None:
    """Returns what files with these lowercase names are and what to do, or None if unknown."""
    if is_saved_by_hugging_face(names):
        return "Hugging Face's save_to_disk. Give load what datasets.load_from_disk gives"
    for extensions, description in _DESCRIPTIONS_BY_EXTENSION.items():
        if any(name.endswith(extensions) for name in names):
            return description
    return None
