"""The JSON and .npy members of tar files, typed by the first few of them."""

import ast
import contextlib
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from tfext.engine.fields import Example
from tfext.kernels import transcoding
from tfext.kernels.library import kernels
from tfext.sources.reading import ReadContext
from tfext.sources.tfrecord.columns import Columns
from tfext.sources.tfrecord.schema import MAX_COLUMNS, TYPES, Schema


class Parsed:
    """One field's files. A JSON's keys that are `taken`, or of no one type, stay in its bytes."""

    def __init__(
        self, field: str, is_array: bool, samples: Sequence[bytes], taken: Collection[str]
    ) -> None:
        self.field, self._array = field, field * is_array
        found = {field: _of_arrays(samples)} if is_array else _of_objects(samples)
        kept = (key for key in found if found[key] and key and (is_array or key not in taken))
        self.columns = {key: found[key] for key, _ in zip(kept, range(MAX_COLUMNS))}
        self._parser = (
            Columns(Schema({"columns": self.columns}), {}, None) if self.columns else None
        )

    def read(self, rows: Example, context: ReadContext) -> Example:
        if self._parser is None:
            return rows
        files = rows.pop(self.field) if self._array else rows[self.field]
        examples, notes = transcoding.transcode(
            files, self._array, self.columns, kernels(context.native)
        )
        advice = ". Tar(parse=False) gives its bytes."
        context.require(notes == "", f'its "{self.field}" ', notes, advice)
        return rows | self._parser.parse(examples, context)

    def finish(self, row: Example) -> Example:
        return self._parser.finish(row) if self._parser else row


def _of_arrays(starts: Sequence[bytes]) -> Any:
    headers = []
    for start in starts:
        with contextlib.suppress(KeyError, SyntaxError, TypeError, ValueError):
            header = ast.literal_eval(start[start.index(b"{") : start.index(b"}") + 1].decode())
            headers.append((np.dtype(header["descr"]), header["shape"]))
    return _column(*zip(*headers)) if headers else None


def _of_objects(contents: Sequence[bytes]) -> dict[str, Any]:
    rows = []
    for content in contents:
        with contextlib.suppress(RecursionError, ValueError):  # It is named when it is read.
            rows.append(transcoding.json_values(content))
    columns = {}
    for key in dict.fromkeys(key for row in rows for key in row):
        with contextlib.suppress(OverflowError, ValueError):
            values = [row.get(key) for row in rows]
            arrays = [np.asarray(value) for value in values if value not in (None, [])]
            kinds = [each.dtype for each in arrays]
            if None in values and kinds and not arrays[0].ndim and kinds[0].kind in "bi":
                kinds.append(np.dtype(np.float64))  # For NaN.
            columns[key] = _column(kinds, [each.shape for each in arrays]) if arrays else None
    return columns


def _column(kinds: Sequence[np.dtype], shapes: Sequence[tuple[int, ...]]) -> Any:
    """As a schema describes it. A last axis on which they agree is taken to be fixed."""
    rank, texts = len(shapes[0]), {kind.kind == "U" for kind in kinds}
    if len(texts) > 1 or any(len(shape) != rank for shape in shapes):
        return None
    kind = "string" if True in texts else np.result_type(*kinds).name
    if kind not in TYPES or (kind == "string" and rank > 1):
        return None
    shape = [-1] * rank
    if rank > 1 and len({each[-1] for each in shapes}) == 1 and 0 < shapes[0][-1] <= 4:
        shape[-1] = shapes[0][-1]
    is_list = kind == "string" or (kind in ("bool", "int64") and rank < 2)
    return {"type": kind, "shape": shape, "encoding": "list" if is_list else "raw"}
