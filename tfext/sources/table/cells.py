"""Converts Arrow columns to tensors, without losing digits or inventing missing integers."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from types import NoneType
from typing import NamedTuple, NoReturn, TypeAlias, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from tfext.common import python_values

ArrowColumn: TypeAlias = pa.Array | pa.ChunkedArray
TensorColumn: TypeAlias = tf.Tensor | tf.RaggedTensor
FillValue = bool | int | float | str

NUMBER_PATTERN = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
_MISSING_PATTERN = r"(?i)^(|n/?a|#n/a|nan|null|none|-)$"


class TableChunk(NamedTuple):
    """Consecutive rows of one file, as a parser returns them.

    Attributes:
      columns: The values of each column, by its name.
      locate_row: Takes a row's index in the chunk, and says where it is, such as "a.csv, line 7".
      num_rows: How many rows the chunk has.
      is_text: Whether all cells are still strings whose type has to be inferred, as in a CSV.
      has_decimal_commas: Whether a number may be written as 0,5.
      has_schema: Whether the file states its types, which are then kept.
    """

    columns: dict[str, ArrowColumn]
    locate_row: Callable[[int], str]
    num_rows: int
    is_text: bool = False
    has_decimal_commas: bool = False
    has_schema: bool = False


@dataclasses.dataclass(frozen=True)
class ColumnConverter:
    """Converts the values of one column, and names the row of a cell that cannot be converted.

    Attributes:
      name: The column's name.
      locate_row: Takes a row's index in the table, and says where it is.
      dtype: The type that the user asked for, such as "int64", or None to infer it.
      fill: The user's value for empty cells, if any.
      is_fill_named: Whether `fill` was given for this very column, and so must be of its kind.
    """

    name: str
    locate_row: Callable[[int], str]
    dtype: str | None = None
    fill: FillValue | None = None
    is_fill_named: bool = False

    def parse_text(self, cells: ArrowColumn, has_decimal_commas: bool) -> ArrowColumn:
        """Returns a column of strings as booleans or numbers, or unchanged if it is really text.

        A column is numeric if most of its non-empty cells are numbers. One with leading zeros, or
        with integers beyond int64, holds identifiers and stays text.
        """
        if self.dtype == "string":
            return cells
        if not self.dtype and pc.any(_full_match(r"0\d+", cells)).as_py():
            return cells

        values = pc.if_else(pc.match_substring_regex(cells, _MISSING_PATTERN), None, cells)
        if pc.all(_full_match("(?i)true|false", values)).as_py():
            return values.cast(pa.bool_())
        if has_decimal_commas:
            values = self._replace_decimal_commas(values)

        is_number = _full_match(f"{NUMBER_PATTERN}|(?i)[-+]?inf", values)
        if not self.dtype and (pc.mean(is_number).as_py() or 0) <= 0.5:
            return cells
        if not pc.all(is_number, min_count=0).as_py():
            if self.fill is None:
                advice = f'Give fill= for such cells, or columns={{"{self.name}": "string", ...}}'
                self._raise_for_first(pc.invert(is_number), cells, f", among numbers. {advice}")
            values = pc.if_else(is_number, values, None)

        are_integers = pc.all(_full_match(r"[-+]?\d+", values)).as_py()
        if not are_integers or self.dtype in ("float32", "float64"):
            return values.cast(pa.float64())
        try:
            return pc.utf8_ltrim(values, "+").cast(pa.int64())
        except pa.ArrowInvalid:  # Too large for int64.
            return cells

    def to_tensor(self, values: ArrowColumn, try_float32: bool) -> TensorColumn:
        """Returns the column as a tensor, which is ragged if its lists differ in length.

        Without a `fill`, an empty cell becomes "", NaN or an empty list. An empty integer or
        boolean is an error.

        Args:
          values: A column without structs. See `flatten_structs`.
          try_float32: Whether floats become float32 if that loses no digit.
        """
        if is_list(values.type):
            return self._lists_to_tensor(values, try_float32)
        if pa.types.is_dictionary(values.type):
            return self.to_tensor(values.cast(values.type.value_type), try_float32)

        if self.dtype:
            values = values.cast(pa.type_for_alias(self.dtype))
        elif pa.types.is_null(values.type) and self.is_fill_named:
            values = values.cast(pa.scalar(self.fill).type)  # Nothing else shows the type.
        elif pa.types.is_decimal(values.type):
            values = values.cast(pa.string()).cast(pa.float64())

        is_float = pa.types.is_floating(values.type)
        is_integer = pa.types.is_integer(values.type) or pa.types.is_boolean(values.type)
        if (
            (is_float or is_integer)
            and values.null_count
            and self.is_fill_named
            and isinstance(self.fill, str)
        ):
            self._raise_for_first(
                values.is_null(), values, f", and fill={self.fill!r} is no number"
            )
        if is_float:
            return self._floats_to_tensor(values, try_float32 and not self.dtype)
        if is_integer:
            return self._integers_to_tensor(values)
        return self._strings_to_tensor(values)

    def _replace_decimal_commas(self, values: ArrowColumn) -> ArrowColumn:
        """Rewrites 1.200,5 as 1200.5.

        A cell such as 1.200 is ambiguous. It is an error, unless the user has given a type or
        another cell, such as 1.25, shows that the column has decimal points.
        """
        is_ambiguous = _full_match(r"-?[1-9]\d{0,2}\.\d{3}", values)
        has_thousands = _full_match(r"-?\d{1,3}((\.\d{3})+,\d+|(\.\d{3}){2,})", values)
        has_decimal_point = pc.and_not(
            pc.match_substring(values, "."), pc.or_(is_ambiguous, has_thousands)
        )
        is_settled = self.dtype or pc.any(has_decimal_point).as_py()
        if not is_settled and pc.any(is_ambiguous).as_py():
            advice = f'If it is a decimal point, give columns={{"{self.name}": "float64", ...}}'
            problem = f", whose point may mark thousands. {advice}"
            self._raise_for_first(is_ambiguous, values, problem)
        values = pc.if_else(has_thousands, pc.replace_substring(values, ".", ""), values)
        return pc.replace_substring(values, ",", ".")

    def _lists_to_tensor(self, lists: ArrowColumn, try_float32: bool) -> TensorColumn:
        lengths = _list_lengths(lists)
        row_ends = np.cumsum(lengths)

        def locate_item(index: int) -> str:
            return self.locate_row(int(np.searchsorted(row_ends, index, "right")))

        item_converter = dataclasses.replace(self, locate_row=locate_item)
        items = item_converter.to_tensor(pc.list_flatten(lists), try_float32)
        is_uniform = len(set(lengths.tolist())) == 1 and lengths[0] > 0
        if is_uniform and isinstance(items, tf.Tensor):
            return tf.reshape(items, [len(lengths), lengths[0], *items.shape[1:]])
        return tf.RaggedTensor.from_row_lengths(items, lengths)

    def _floats_to_tensor(self, values: ArrowColumn, try_float32: bool) -> tf.Tensor:
        if isinstance(self.fill, int | float):
            values = values.fill_null(self.fill)
        dtype = np.float32 if try_float32 and _fits_float32(values) else None
        return tf.constant(np.asarray(values, dtype))

    def _integers_to_tensor(self, values: ArrowColumn) -> tf.Tensor:
        if values.null_count:
            if not isinstance(self.fill, int | float):
                problem = ", which no integer stands for. Give fill="
                self._raise_for_first(values.is_null(), values, problem)
            if not isinstance(self.fill, bool):  # The column's own type may not hold the fill.
                values = values.cast(pa.int64() if isinstance(self.fill, int) else pa.float64())
            values = values.fill_null(self.fill)
        return tf.constant(np.asarray(values))

    def _strings_to_tensor(self, values: ArrowColumn) -> tf.Tensor:
        """Converts strings and bytes. Other types, such as dates, become their text."""
        if "binary" not in str(values.type):
            values = values.cast(pa.large_string())
        if values.null_count and self.is_fill_named and not isinstance(self.fill, str):
            self._raise_for_first(
                values.is_null(), values, f", and fill={self.fill!r} is no string"
            )
        fill = self.fill if isinstance(self.fill, str) else ""
        values = values.cast(pa.large_binary()).fill_null(fill)
        return tf.constant(values.to_numpy(zero_copy_only=False), tf.string)

    def _raise_for_first(self, is_bad: ArrowColumn, values: ArrowColumn, problem: str) -> NoReturn:
        row = pc.index(is_bad, True).as_py()
        cell = values[row].as_py()
        description = "empty" if cell in (None, "") else repr(cell)
        raise ValueError(f'{self.locate_row(row)}: "{self.name}" is {description}{problem}.')


@contextlib.contextmanager
def explain_arrow_errors(table_name: str, column: str = "") -> Iterator[None]:
    """Raises Arrow's errors as ValueErrors that name the table and, if given, the column."""
    try:
        yield
    except (pa.ArrowException, OverflowError, RecursionError) as error:
        if not column:
            raise ValueError(f"{table_name}: {error}.") from None
        raise ValueError(
            f'{table_name}: the column "{column}" has no form as a tensor ({error}). '
            "Leave it out with columns=."
        ) from None


def from_python(key: str, values: Sequence[object]) -> pa.Array:
    """Returns a column of Python values as an Arrow array, with the types of `python_values`.

    Arrow's own conversion is several times as fast, and gives the same types for whatever it
    accepts. What it refuses, such as booleans among integers, is taken apart and converted here.
    """
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError, UnicodeEncodeError):
        types = set(map(type, values)) - {NoneType}

    if types == {dict}:
        rows = cast(list[dict[str, object]], [value or {} for value in values])
        names = list(dict.fromkeys(itertools.chain.from_iterable(rows)))
        children = [from_python(f"{key}/{name}", [row.get(name) for row in rows]) for name in names]
        return pa.StructArray.from_arrays(children, list(map(str, names)))
    if types == {list}:
        lists = cast(list[list[object]], [value or [] for value in values])
        items = from_python(key, list(itertools.chain.from_iterable(lists)))
        return pa.LargeListArray.from_arrays(np.cumsum([0, *map(len, lists)]), items)
    if dict in types or list in types:
        raise pa.ArrowInvalid(f'only some values of "{key}" are lists, or objects')
    try:
        return pa.array(python_values.to_array(key, values), pa.string() if str in types else None)
    except ValueError as error:
        raise pa.ArrowInvalid(str(error)) from None


def flatten_structs(name: str, values: ArrowColumn) -> Iterator[tuple[str, ArrowColumn]]:
    """Yields a column for each key of nested objects, with a name such as "objects/bbox".

    A list of objects gives a list for each key. A column without objects is yielded as it is.
    """
    arrow_type = values.type
    is_extension = isinstance(arrow_type, pa.BaseExtensionType)
    if isinstance(values, pa.ChunkedArray) and (arrow_type.num_fields or is_extension):
        values = values.combine_chunks()

    if is_extension:
        yield from flatten_structs(name, values.storage)
    elif pa.types.is_map(arrow_type):
        pairs = pa.list_(pa.struct([arrow_type.key_field, arrow_type.item_field]))
        yield from flatten_structs(name, values.cast(pairs))
    elif pa.types.is_struct(arrow_type):
        for field, field_values in zip(arrow_type, values.flatten()):
            yield from flatten_structs(f"{name}/{field.name}", field_values)
    elif is_list(arrow_type):
        offsets = np.concatenate([[0], np.cumsum(_list_lengths(values))])
        for key, items in flatten_structs(name, pc.list_flatten(values)):
            yield key, pa.LargeListArray.from_arrays(offsets, items)
    else:
        yield name, values


def _full_match(pattern: str, values: ArrowColumn) -> ArrowColumn:
    return pc.match_substring_regex(values, f"^({pattern})$")


def is_list(arrow_type: pa.DataType) -> bool:
    return (
        pa.types.is_list(arrow_type)
        or pa.types.is_large_list(arrow_type)
        or pa.types.is_fixed_size_list(arrow_type)
    )


def _list_lengths(lists: ArrowColumn) -> np.ndarray:
    return np.array(pc.list_value_length(lists).fill_null(0), np.int64)


def _fits_float32(values: ArrowColumn) -> bool:
    """Returns whether every value is a float32, or prints with the same digits as one."""
    rounded = values.cast(pa.float32(), safe=False)
    is_exact = pc.equal(rounded.cast(values.type), values)
    prints_the_same = pc.equal(rounded.cast(pa.string()).cast(values.type), values)
    fits = pc.or_(pc.or_(is_exact, prints_the_same), pc.is_nan(values))
    return pc.all(fits, min_count=0).as_py()
