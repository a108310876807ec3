"""What may lie at a path that tfext does not read, and what to say of it."""

from collections.abc import Sequence

_BY_ENDING = {
    (".zip", ".7z", ".rar"): "an archive. Unpack it",
    (".npy", ".npz", ".h5", ".hdf5", ".mat", ".pkl", ".pt"): "stored arrays. Load them into a dict",
    (".xlsx", ".xls", ".ods"): "a spreadsheet. Save it as a CSV",
    (".xml",): "XML without its images. For VOC's, name the folder that holds both",
    (".arrow", ".feather"): "an Arrow file. Save it as Parquet",
}


def saved_by_hugging_face(names: Sequence[str]) -> bool:
    is_one = "state.json" in names and any(name.endswith(".arrow") for name in names)
    return is_one or "dataset_dict.json" in names


def described(names: Sequence[str]) -> str | None:
    """Of a file's name, or of those in a folder."""
    if saved_by_hugging_face(names):
        return "Hugging Face's save_to_disk. Give load what datasets.load_from_disk gives"
    found = (what for ends, what in _BY_ENDING.items() if any(n.endswith(ends) for n in names))
    return next(found, None)
