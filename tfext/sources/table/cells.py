"""From Arrow's columns to tensors, with no digit lost and no cell made up."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
_MISSING = r"(?i)^(|n/?a|#n/a|nan|null|none|-)$"


class Part(NamedTuple):
    """One file's rows."""

    columns: dict[str, Any]
    where: Callable[[int], str]  # A row's file and line.
    length: int
    is_text: bool = False  # Whether its cells are yet to be typed.
    has_decimal_commas: bool = False
    keeps_types: bool = False  # Whether the file states them.


@dataclasses.dataclass(frozen=True)
class Column:
    """What is known of one, besides its values."""

    name: str
    where: Callable[[int], str]
    type: str | None = None  # As the user has stated it.
    fill: Any = None

    def refuse(self, is_odd: Any, values: Any, problem: str) -> NoReturn:
        row = pc.index(is_odd, True).as_py()
        cell = values[row].as_py()
        raise ValueError(
            f'{self.where(row)}: "{self.name}" is {repr(cell) if cell else "empty"}{problem}.'
        )

    def typed(self, cells: Any, has_decimal_commas: bool) -> Any:
        """Numbers, if most cells are. Leading zeros, and ids beyond int64, stay text."""

        if self.type == "string" or (not self.type and pc.any(_matches(r"0\d+", cells)).as_py()):
            return cells
        values = pc.if_else(pc.match_substring_regex(cells, _MISSING), None, cells)
        if pc.all(_matches("(?i)true|false", values)).as_py():
            return values.cast(pa.bool_())
        values = self._with_decimal_points(values) if has_decimal_commas else values
        is_number = _matches(f"{NUMBER}|(?i)[-+]?inf", values)
        if not self.type and (pc.mean(is_number).as_py() or 0) <= 0.5:
            return cells
        if not pc.all(is_number, min_count=0).as_py():
            if self.fill is None:
                advice = f'Give fill= for such cells, or columns={{"{self.name}": "string", ...}}'
                self.refuse(pc.invert(is_number), cells, f", among numbers. {advice}")
            values = pc.if_else(is_number, values, None)
        if not pc.all(_matches(r"[-+]?\d+", values)).as_py() or "float" in (self.type or ""):
            return values.cast(pa.float64())
        with contextlib.suppress(pa.ArrowInvalid):
            return pc.utf8_ltrim(values, "+").cast(pa.int64())
        return cells

    def _with_decimal_points(self, values: Any) -> Any:
        """Among semicolons, 1.200,5 is 1200.5. And 1.200 is in doubt, unless beside a 1.25."""
        in_doubt = _matches(r"-?[1-9]\d{0,2}\.\d{3}", values)
        is_grouped = _matches(r"-?\d{1,3}((\.\d{3})+,\d+|(\.\d{3}){2,})", values)
        is_decimal = pc.and_not(pc.match_substring(values, "."), pc.or_(in_doubt, is_grouped))
        if not self.type and pc.any(in_doubt).as_py() and not pc.any(is_decimal).as_py():
            advice = f'If it is a decimal point, give columns={{"{self.name}": "float64", ...}}'
            self.refuse(in_doubt, values, f", whose point may mark thousands. {advice}")
        values = pc.if_else(is_grouped, pc.replace_substring(values, ".", ""), values)
        return pc.replace_substring(values, ",", ".")

    def tensor(self, values: Any, narrows: bool) -> Any:
        """An empty cell is "", NaN or an empty list. `narrows` tries floats as float32."""
        kind, types = values.type, pa.types
        if _is_list(kind):
            lengths = _lengths(values)
            rows = np.cumsum(lengths)
            inner = dataclasses.replace(
                self, where=lambda at: self.where(int(np.searchsorted(rows, at, "right")))
            )
            flat = inner.tensor(pc.list_flatten(values), narrows)
            if len(set(lengths.tolist())) == 1 and lengths[0] and isinstance(flat, tf.Tensor):
                return tf.reshape(flat, [len(lengths), lengths[0], *flat.shape[1:]])
            return tf.RaggedTensor.from_row_lengths(flat, lengths)
        if types.is_dictionary(kind):
            return self.tensor(values.cast(kind.value_type), narrows)
        if self.type:
            values, narrows = values.cast(pa.type_for_alias(self.type)), False
        elif types.is_decimal(kind):
            values = values.cast(pa.string()).cast(pa.float64())
        kind = values.type
        if types.is_floating(kind):
            values = values.fill_null(self.fill) if isinstance(self.fill, int | float) else values
            return tf.constant(
                np.asarray(values, np.float32 if narrows and _fits_float32(values) else None)
            )
        if types.is_integer(kind) or types.is_boolean(kind):
            if values.null_count and not isinstance(self.fill, int | float):
                self.refuse(values.is_null(), values, ", which no integer stands for. Give fill=")
            if values.null_count and not isinstance(self.fill, bool):
                values = values.cast(pa.int64() if isinstance(self.fill, int) else pa.float64())
            return tf.constant(
                np.asarray(values.fill_null(self.fill) if values.null_count else values)
            )
        texts = values if "binary" in str(kind) else values.cast(pa.large_string())
        texts = texts.cast(pa.large_binary()).fill_null(
            self.fill if isinstance(self.fill, str) else ""
        )
        return tf.constant(texts.to_numpy(zero_copy_only=False), tf.string)


@contextlib.contextmanager
def blaming(name: str, column: str = "") -> Iterator[None]:
    """For Arrow's errors, which name neither."""
    try:
        yield
    except (pa.ArrowException, OverflowError, RecursionError) as error:
        what = (
            f'the column "{column}" has no form as a tensor ({error}). Leave it out with columns='
        )
        raise ValueError(f"{name}: {what if column else error}.") from None


def leaves(name: str, values: Any) -> Iterator[tuple[str, Any]]:
    """Objects become a column for each key, as objects/bbox, also within lists."""
    kind = values.type
    if isinstance(values, pa.ChunkedArray) and (
        kind.num_fields or isinstance(kind, pa.BaseExtensionType)
    ):
        values = values.combine_chunks()
    if isinstance(kind, pa.BaseExtensionType):
        yield from leaves(name, values.storage)
    elif pa.types.is_map(kind):
        yield from leaves(name, values.cast(pa.list_(pa.struct([kind.key_field, kind.item_field]))))
    elif pa.types.is_struct(kind):
        for field, inner in zip(kind, values.flatten()):
            yield from leaves(f"{name}/{field.name}", inner)
    elif _is_list(kind):
        bounds = np.concatenate([[0], np.cumsum(_lengths(values))])
        for key, inner in leaves(name, pc.list_flatten(values)):
            yield key, pa.LargeListArray.from_arrays(bounds, inner)
    else:
        yield name, values


def _matches(pattern: str, values: Any) -> Any:
    return pc.match_substring_regex(values, f"^({pattern})$")


def _is_list(kind: Any) -> bool:
    types = pa.types
    return types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)


def _lengths(lists: Any) -> np.ndarray:
    return np.array(pc.list_value_length(lists).fill_null(0), np.int64)


def _fits_float32(values: Any) -> bool:
    """Whether each is a float32, or prints with the same digits as one."""
    narrow = values.cast(pa.float32(), safe=False)
    printed = narrow.cast(pa.string()).cast(values.type)
    same = pc.or_(pc.equal(printed, values), pc.equal(narrow.cast(values.type), values))
    return pc.all(pc.or_(same, pc.is_nan(values)), min_count=0).as_py()
