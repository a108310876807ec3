"""Infers typed columns from Python values, such as the items of a list or parsed JSON.

Python sequences and the JSON in tar files get their types here. Tables try Arrow's faster
conversion first (`table.cells.from_python`), which gives the same types, and come here for what it
refuses. The rules are:

- A nested dict gives keys such as "meta/id", and a list of dicts gives a list for each key.
- Booleans, integers and fractions in one column take the widest of those types.
- Integers are int64, or uint64 if only that holds them. Fractions are float64. A table has seen all
  its values, and so may then narrow them to float32. An array keeps its own type.
- None, or an absent key, is read as "", NaN or an empty list. No integer stands for it.
- A value that its column would change is an error, so no digit is lost.
"""

import collections
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tfext.common import arguments

TEXT = np.dtype(object)  # An array of text holds `bytes` objects.

_MAX_FIXED_LAST_AXIS = 4  # Enough for an image's channels or a box's coordinates.
_EXACT_INTEGER_LIMIT = 2**53  # A float64 holds every integer below this.


class ColumnType(NamedTuple):
    """The type of a column's values, and their shape, with None for a size that may vary."""

    dtype: np.dtype
    shape: tuple[int | None, ...]

    def __str__(self) -> str:
        return f"{self.type_name} of rank {len(self.shape)}"

    @property
    def type_name(self) -> str:
        """TensorFlow's name for the type."""
        return "string" if self.dtype == TEXT else self.dtype.name

    def blank(self) -> np.ndarray:
        """Returns the smallest array that fits: zeros or "", with 0 for each size that may vary."""
        shape = [size or 0 for size in self.shape]
        return np.full(shape, b"", TEXT) if self.dtype == TEXT else np.zeros(shape, self.dtype)

    def has_form_of(self, array: np.ndarray) -> bool:
        """Returns whether an array has this rank, and is text just if the column is."""
        is_same_kind = (array.dtype == TEXT) == (self.dtype == TEXT)
        return array.ndim == len(self.shape) and (is_same_kind or not has_values(array))

    def conform(self, key: str, array: np.ndarray | None) -> np.ndarray:
        """Returns a result of `to_array` in this type. Raises ValueError if it does not fit."""
        if type(array) is np.ndarray and array.dtype == self.dtype and self._allows(array.shape):
            return array  # The usual case, for which each further test would cost time.
        if array is None and not self.shape:
            array = np.ma.masked_all(())
        if array is None or (self.shape and not array.size and array.ndim != len(self.shape)):
            return self.blank()  # Such as [] for no boxes.

        if self.has_form_of(array) and self._allows(array.shape):
            if isinstance(array, np.ma.MaskedArray):
                return self._fill_gaps(key, array)
            converted = _cast_exactly(array, self.dtype)
            if converted is not None:
                return converted
        found = ColumnType(array.dtype, array.shape).type_name
        found += f" {array.shape}" if array.ndim else f" {arguments.short_repr(array.item())}"
        sizes = f" and shape {self.shape}" if any(self.shape) else ""
        raise ValueError(f'"{key}" is {found}, but {self}{sizes} in others')

    def _allows(self, shape: tuple[int, ...]) -> bool:
        if len(shape) != len(self.shape):
            return False
        return not shape or all(size in (None, actual) for size, actual in zip(self.shape, shape))

    def _fill_gaps(self, key: str, array: np.ma.MaskedArray) -> np.ndarray:
        if self.dtype != TEXT and self.dtype.kind != "f":
            raise ValueError(f'"{key}" is None or absent, which no {self.type_name} stands for')
        filled = np.full(array.shape, b"" if self.dtype == TEXT else np.nan, self.dtype)
        present = ColumnType(self.dtype, (None,)).conform(key, array.compressed())
        filled[~np.ma.getmaskarray(array)] = present
        return filled


def flatten(value: object, key: str = "") -> Iterator[tuple[str, object]]:
    """Yields the key and value of everything within nested dicts and lists of dicts."""
    if isinstance(value, list) and _holds_dicts(value):
        items = [item or {} for item in value]
        names = dict.fromkeys(name for item in items for name in item)
        value = {name: [item.get(name) for item in items] for name in names}
    if not isinstance(value, Mapping):
        yield key, value
        return
    for name, inner in value.items():
        inner_key = f"{key}/{name}" if key else str(name)
        if isinstance(inner, (str, int, float)):  # Most values are, and this saves a call for each.
            yield inner_key, inner
        else:
            yield from flatten(inner, inner_key)


def to_array(key: str, value: object) -> np.ndarray | None:
    """Converts a number, a string, an array, or nested lists of them. None stays None.

    A list with None in it gives a masked array. Raises ValueError if no one array holds the value.
    """
    if value is None:
        return None
    if isinstance(value, (bytes, str)):
        return np.array(_encode(value), TEXT)
    try:
        array = np.asarray(value)
    except ValueError:
        raise _no_form_error(key, value, "its lists differ in length") from None
    if array.dtype.kind in "OSU":
        return _convert_cells(key, value)
    is_list_with_floats = array.ndim and array.dtype == np.float64 and not hasattr(value, "dtype")
    if is_list_with_floats and np.count_nonzero(np.abs(array) >= _EXACT_INTEGER_LIMIT):
        return _convert_cells(key, value)  # NumPy may have rounded an integer.
    return array


def has_values(array: np.ndarray | None) -> bool:
    """Returns whether a result of `to_array` shows a type, as None, [] and [None] do not."""
    if isinstance(array, np.ma.MaskedArray):
        return bool(array.count())
    return array is not None and array.size > 0


def infer(samples: Sequence[np.ndarray | None]) -> ColumnType:
    """Returns the type of a column, from some of its values as `to_array` gives them.

    If they disagree in rank, or in being text, the most common form is taken.
    """
    arrays = [sample for sample in samples if sample is not None]
    if not arrays:
        return ColumnType(TEXT, ())
    arrays = list(filter(has_values, arrays)) or arrays
    forms = [(array.ndim, array.dtype == TEXT) for array in arrays]
    common_form, _ = collections.Counter(forms).most_common(1)[0]
    arrays = [array for array, form in zip(arrays, forms) if form == common_form]
    return ColumnType(_common_dtype(arrays), infer_shape([array.shape for array in arrays]))


def infer_shape(samples: Sequence[tuple[int, ...]]) -> tuple[int | None, ...]:
    """Returns the shape of a column, from the shapes of some of its values, which have one rank.

    Since other values have not been seen, only a short last axis, such as channels or coordinates,
    gets a fixed size.
    """
    shape: list[int | None] = [None] * len(samples[0])
    if len(shape) > 1:
        last_size = samples[0][-1]
        is_fixed = all(sample[-1] == last_size for sample in samples)
        if is_fixed and 0 < last_size <= _MAX_FIXED_LAST_AXIS:
            shape[-1] = last_size
    return tuple(shape)


def _holds_dicts(items: Sequence[object]) -> bool:
    if not all(item is None or isinstance(item, Mapping) for item in items):
        return False
    return any(item is not None for item in items)


def _encode(text: bytes | str) -> bytes:
    # JSON may hold half of a surrogate pair, where a caption was cut within an emoji.
    return text if isinstance(text, bytes) else text.encode(errors="replace")


def _convert_cells(key: str, value: object) -> np.ndarray:
    """Converts what NumPy cannot: text, lists with None in them, and very large integers."""
    cells = np.array(value, object)  # NumPy's own string types drop trailing zero bytes.
    is_present = np.array([cell is not None for cell in cells.flat], bool).reshape(cells.shape)
    present = cells[is_present].tolist()
    types = set(map(type, present))
    if types and all(issubclass(kind, bytes | str) for kind in types):
        values = np.array(list(map(_encode, present)), TEXT)
    elif all(issubclass(kind, int | float | np.number | np.bool_) for kind in types):
        values = _convert_numbers(key, present)
    else:
        one_of_each_type = list({type(cell): cell for cell in present}.values())
        raise _no_form_error(key, one_of_each_type, "it must be all numbers or all strings")

    array = np.zeros(cells.shape, values.dtype)
    array[is_present] = values
    return array if is_present.all() else np.ma.masked_array(array, ~is_present)


def _convert_numbers(key: str, numbers: list[int | float]) -> np.ndarray:
    array = np.asarray(numbers)
    if array.dtype.kind not in "fO" or not (np.abs(array) >= _EXACT_INTEGER_LIMIT).any():
        return array
    integers = [number for number in numbers if isinstance(number, int)]
    if len(integers) == len(numbers):
        if min(integers) < 0 or max(integers) >= 2**64:
            largest = max(integers, key=abs)
            raise _no_form_error(key, largest, "no type holds all its digits and the other values")
        return np.array(integers, np.uint64)
    for integer in integers:
        if abs(integer) >= 2**64 or float(integer) != integer:
            raise _no_form_error(key, integer, "no type holds all its digits and the other values")
    return array


def _no_form_error(key: str, value: object, cause: str) -> ValueError:
    return ValueError(f'"{key}" has {arguments.short_repr(value)}, which is no tensor: {cause}')


def _common_dtype(arrays: Sequence[np.ndarray]) -> np.dtype:
    dtypes = {array.dtype for array in arrays}
    dtype = np.result_type(*dtypes)
    # For signed integers beside uint64, NumPy proposes float64, which would round them.
    if dtype.kind == "f" and all(other.kind != "f" for other in dtypes):
        return np.dtype(np.uint64)
    return dtype


def _cast_exactly(array: np.ndarray, dtype: np.dtype) -> np.ndarray | None:
    """Returns the array in another type, or None if that would change a value."""
    if array.dtype == dtype or not array.size:
        return array.astype(dtype, copy=False)
    with np.errstate(invalid="ignore", over="ignore"):
        converted = array.astype(dtype)
        # The first test finds a changed sign, and the second a large integer that was rounded.
        is_kept = (converted == array) & (converted.astype(array.dtype) == array)
    if dtype.kind == "f" and array.dtype.kind == "f" and not is_kept.all():
        prints_the_same = converted.astype(str).astype(array.dtype) == array
        is_kept = is_kept | prints_the_same | np.isnan(array)
    return converted if is_kept.all() else None
