"""Carries an example between a graph and a `numpy_step`'s function, which may change its form.

The call takes and gives a flat list of arrays, the *components*: for each field its values, and for
a ragged one then its row splits. A `Signature` says which fields they are.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import tensorflow as tf

from tfext.common import numpy_values, python_values
from tfext.engine.fields import Example, Field

Path: TypeAlias = tuple[str, ...]  # The keys that lead to a field through nested dicts.
Shape: TypeAlias = tuple[int | None, ...]


class MismatchError(ValueError):
    """A result does not fit the signature that the graph was built with."""


class Form(NamedTuple):
    """The dtype and shape of a field, with None for a size that may vary."""

    dtype: tf.DType
    shape: Shape
    ragged_rank: int = 0

    @property
    def values_type(self) -> python_values.ColumnType:
        """The type of the first component. That of a ragged field has the rows end to end."""
        shape = (None, *self.shape[self.ragged_rank + 1 :]) if self.ragged_rank else self.shape
        return python_values.ColumnType(np.dtype(self.dtype.as_numpy_dtype), shape)

    def with_open_sizes(self) -> "Form":
        """Returns the form with no fixed size but a short last one, such as that of channels."""
        sizes = tuple(size or 0 for size in self.shape)
        return self._replace(shape=python_values.infer_shape([sizes]))


class Value(NamedTuple):
    """One field of what the function has returned."""

    array: np.ndarray
    nested_row_splits: tuple[np.ndarray, ...] = ()

    @property
    def shape(self) -> Shape:
        if not self.nested_row_splits:
            return self.array.shape
        ragged_axes = [None] * len(self.nested_row_splits)
        return (len(self.nested_row_splits[0]) - 1, *ragged_axes, *self.array.shape[1:])


Signature: TypeAlias = dict[Path, Form]
Result: TypeAlias = dict[Path, Value]


def flatten(example: Mapping[str, Any], outer: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yields every field with its path, which tells "a/b" from the "b" in the dict "a"."""
    for key, field in example.items():
        if not isinstance(key, str):
            raise TypeError(f"the keys of an example must be strings, not {key!r}")
        if isinstance(field, Mapping):
            yield from flatten(field, (*outer, key))
        else:
            yield (*outer, key), field


def unflatten(field_by_path: Mapping[Path, Any]) -> Example:
    """The inverse of `flatten`."""
    example: Example = {}
    for (*outer_keys, key), field in field_by_path.items():
        parent = example
        for outer_key in outer_keys:
            parent = parent.setdefault(outer_key, {})
        parent[key] = field
    return example


def signature_of(tensors: Mapping[Path, Field]) -> Signature:
    return {
        path: Form(field.dtype, tuple(field.shape), getattr(field, "ragged_rank", 0))
        for path, field in tensors.items()
    }


def components_of(tensors: Mapping[Path, Field]) -> list[tf.Tensor]:
    components = []
    for field in tensors.values():
        is_ragged = isinstance(field, tf.RaggedTensor)
        components += [field.flat_values, *field.nested_row_splits] if is_ragged else [field]
    return components


def component_dtypes(signature: Signature) -> list[tf.DType]:
    dtypes = []
    for form in signature.values():
        dtypes += [form.dtype, *[tf.int64] * form.ragged_rank]
    return dtypes


def to_values(components: Sequence[np.ndarray], signature: Signature) -> dict[Path, Any]:
    """Returns the fields as the function gets them."""
    values = {}
    for path, array, row_splits in _group_by_field(components, signature):
        if row_splits:
            values[path] = numpy_values.from_ragged(array, row_splits)
        else:
            values[path] = numpy_values.from_array(array)
    return values


def convert(returned: Mapping[str, Any], given: Signature) -> Result:
    """Makes arrays of what the function has returned. `given` is the signature of its argument."""
    return {
        path: _convert_field("/".join(path), value, given.get(path))
        for path, value in flatten(returned)
    }


def infer(results: Sequence[Result], are_sizes_fixed: bool) -> Signature:
    """Returns a signature that fits these results.

    With `are_sizes_fixed`, a size on which they all agree is taken to hold for every example.
    """
    signature = {}
    for path in dict.fromkeys(itertools.chain(*results)):
        values = [result[path] for result in results if path in result]
        column = python_values.infer([value.array for value in values])
        shapes = [value.shape for value in values if value.array.ndim == len(column.shape)]
        # A size of 0 says only that the made-up values gave nothing.
        shape = tuple(sizes[0] or None if len(set(sizes)) == 1 else None for sizes in zip(*shapes))
        if len(shapes) < len(values) and shape:  # The others are empty lists.
            shape = (None, *shape[1:])
        form = Form(tf.as_dtype(column.dtype), shape, len(values[0].nested_row_splits))
        signature[path] = form if are_sizes_fixed else form.with_open_sizes()
    return signature


def declare(signature: Signature, outputs: Mapping[str, tf.TensorSpec | None]) -> Signature:
    """Returns the signature with the user's `outputs` laid over it."""
    declared = dict(signature)
    path_by_key = {"/".join(path): path for path in signature}
    nested_keys = {path[0] for path in signature if len(path) > 1}
    for key, spec in outputs.items():
        is_nested = key.partition("/")[0] in nested_keys
        path = path_by_key.get(key) or (tuple(key.split("/")) if is_nested else (key,))
        if spec is None:
            declared = {each: form for each, form in declared.items() if each[: len(path)] != path}
        else:
            declared[path] = Form(spec.dtype, tuple(spec.shape))
    return declared


def to_arrays(result: Result, signature: Signature) -> list[np.ndarray]:
    """Returns a result's components. Raises MismatchError if it does not fit the signature."""
    components = []
    wrong_paths = [path for path in result if path not in signature]
    for path, form in signature.items():
        array = _conform(result[path], form) if path in result else None
        if array is None:
            wrong_paths.append(path)
        else:
            components += [array, *result[path].nested_row_splits]
    if wrong_paths:
        raise _mismatch_error(wrong_paths, result, signature)
    return components


def blank_arrays(signature: Signature) -> list[np.ndarray]:
    """Returns components that stand in for a failed example."""
    components = []
    for form in signature.values():
        components.append(form.values_type.blank())
        for axis in range(form.ragged_rank):
            num_rows = (form.shape[0] or 0) if axis == 0 else 0
            components.append(np.zeros(num_rows + 1, np.int64))
    return components


def to_tensors(components: Sequence[tf.Tensor], signature: Signature) -> dict[Path, Field]:
    """Returns the fields, with all that the signature knows of their shapes."""
    tensors = {}
    for path, values, row_splits in _group_by_field(components, signature):
        form = signature[path]
        values = tf.ensure_shape(values, form.values_type.shape)
        if row_splits:
            first, *others = (tf.ensure_shape(splits, [None]) for splits in row_splits)
            first = tf.ensure_shape(first, [form.shape[0] and form.shape[0] + 1])
            values = tf.RaggedTensor.from_nested_row_splits(
                values, [first, *others], validate=False
            )
        tensors[path] = values
    return tensors


def _group_by_field(
    components: Sequence[Any], signature: Signature
) -> Iterator[tuple[Path, Any, list[Any]]]:
    """Yields each field's path, values and row splits."""
    remaining = iter(components)
    for path, form in signature.items():
        yield path, next(remaining), list(itertools.islice(remaining, form.ragged_rank))


def _convert_field(key: str, value: Any, given: Form | None) -> Value:
    """A field that came as lists of rows is ragged again, unless it has become one array."""
    if not (given and given.ragged_rank and isinstance(value, list | tuple)):
        return Value(_to_array(key, value, given and given.values_type))
    nested_row_splits = []
    rows = list(value)
    for axis in range(given.ragged_rank):
        if axis:
            rows = list(itertools.chain(*rows))
        nested_row_splits.append(np.cumsum([0, *map(len, rows)], dtype=np.int64))
    arrays = [_to_array(key, row, given.values_type) for row in rows if len(row)]
    flat_values = np.concatenate(arrays) if arrays else given.values_type.blank()
    return Value(flat_values, tuple(nested_row_splits))


def _to_array(key: str, value: Any, given: python_values.ColumnType | None) -> np.ndarray:
    """Python's numbers and lists have no dtype, so they take the one that the field had."""
    array = python_values.to_array(key, value)
    if array is None or isinstance(array, np.ma.MaskedArray):
        raise TypeError(f'"{key}" holds None, which is no tensor')
    if array.shape == (0,) and given and given.shape:  # Such as [] for no boxes.
        is_typed = hasattr(value, "dtype") and array.dtype != np.float64
        shape = [0, *(size or 0 for size in given.shape[1:])]
        return np.zeros(shape, array.dtype if is_typed else given.dtype)
    if not isinstance(value, bool | int | float | list | tuple) or isinstance(value, np.generic):
        return array
    if array.dtype.kind == "f":
        return array.astype(given.dtype if given and given.dtype.kind == "f" else np.float32)
    if array.dtype.kind == "i" and given and given.dtype.kind in "iuf":
        converted = array.astype(given.dtype)
        return converted if np.array_equal(converted, array) else array
    return array


def _conform(value: Value, form: Form) -> np.ndarray | None:
    """Returns the values in the form's dtype, or None if they do not fit the form."""
    has_other_rows = form.ragged_rank and form.shape[0] not in (None, value.shape[0])
    if has_other_rows or len(value.nested_row_splits) != form.ragged_rank:
        return None
    array, column = value.array, form.values_type
    if array.dtype.kind == "f" and form.dtype.is_floating:
        array = array.astype(column.dtype, copy=False)  # Floats may be rounded.
    try:
        conformed = column.conform("", array)
    except ValueError:
        return None
    return conformed if conformed.size == array.size else None


def _mismatch_error(paths: Sequence[Path], result: Result, signature: Signature) -> MismatchError:
    """Names the first field that differs, and gives the `outputs=` that settles all of them."""

    def describe(form: Form | None) -> str:
        return f"{form.dtype.name} {form.shape}" if form else "absent"

    found = {
        path: Form(tf.as_dtype(value.array.dtype), value.shape) for path, value in result.items()
    }
    declarations = []
    for path in paths:
        spec = "None"
        if path in found:
            shape = list(found[path].with_open_sizes().shape)
            spec = f"tf.TensorSpec({shape}, tf.{found[path].dtype.name})"
        declarations.append(f"{'/'.join(path)!r}: {spec}")
    return MismatchError(
        f'its "{"/".join(paths[0])}" is {describe(found.get(paths[0]))}, but was expected to be '
        f"{describe(signature.get(paths[0]))}. It must give the same fields, dtypes and ranks for "
        f"every example. If it does, give it outputs={{{', '.join(declarations)}}}."
    )
