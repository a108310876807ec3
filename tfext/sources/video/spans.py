"""Finds the part of each video to use, in the columns of its table."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias

import numpy as np
import tensorflow as tf

from tfext.common import arguments
from tfext.sources.source import Source

# The argument `span` of `Videos`.
SpanColumns: TypeAlias = Sequence[str] | Literal[False] | None
_Columns: TypeAlias = Mapping[str, tf.Tensor | tf.RaggedTensor]

_SECONDS = r"[_ ]?(time|s|secs?|seconds)?"
# Kinetics' time_start and EPIC-KITCHENS' start_timestamp and start_frame count from the start of
# a long recording, and the files are often cut from it already.
_UNCLEAR_START = re.compile(r"(?i)time[_ ]?start|start[_ ]?(timestamp|frame|ms)")


def read_spans(source: Source, span: SpanColumns) -> np.ndarray:
    """Returns each record's start and end in seconds, Nx2. NaN means no limit."""
    spans = np.full([len(source), 2], np.nan)
    if span is False:
        return spans
    columns = source.facts.columns
    name = repr(source)
    start, end, duration = _find_columns(columns, name) if span is None else _check(span)
    if start:
        spans[:, 0] = _read_seconds(columns, start, name)
    if end:
        spans[:, 1] = _read_seconds(columns, end, name)
    elif duration:
        spans[:, 1] = np.nan_to_num(spans[:, 0]) + _read_seconds(columns, duration, name)

    starts, ends = spans.T
    invalid_rows = np.flatnonzero((starts < 0) | (ends <= np.nan_to_num(starts)))
    if len(invalid_rows):
        row = invalid_rows[0]
        video = os.fsdecode(columns["file_name"][row].numpy()) if "file_name" in columns else "it"
        raise ValueError(f"{name}, record {row}: {spans[row].tolist()} is no span of {video}.")
    return spans


def _check(span: object) -> tuple[str, str, None]:
    if not isinstance(span, list | tuple) or len(span) != 2:
        raise TypeError(
            "span must be the names of a start and an end column, or False, not "
            f"{arguments.short_repr(span)}."
        )
    start, end = (arguments.text("each of span", key) for key in span)
    return start, end, None


def _find_columns(columns: _Columns, name: str) -> tuple[str | None, str | None, str | None]:
    """Returns the keys of the start, the end and the duration, or None for each that is unused."""

    def find(words: str) -> str | None:
        keys = [key for key in columns if re.fullmatch(f"(?i)({words}){_SECONDS}", key)]
        if len(keys) > 1:
            raise ValueError(
                f"{name}: it has both {' and '.join(keys)}. Name the columns of the start and the "
                "end with span=."
            )
        return keys[0] if keys else None

    start = find("start")
    end = find("end|stop")
    if not start and (unclear := list(filter(_UNCLEAR_START.fullmatch, columns))):
        raise ValueError(
            f'{name}: it has a column "{unclear[0]}", but its videos may be cut already. If so, '
            "give span=False. If not, name the columns of the start and the end in seconds, as "
            'in span=("time_start", "time_end").'
        )
    # Without a start, or beside an end, a duration is that of the whole video.
    return start, end, find("duration") if start and not end else None


def _read_seconds(columns: _Columns, key: str, name: str) -> np.ndarray:
    if key not in columns:
        raise ValueError(f'{name}: it has no column "{key}". Its columns: {", ".join(columns)}.')
    column = columns[key]
    if column.dtype in (tf.string, tf.bool) or column.shape.rank != 1:
        raise ValueError(
            f'{name}: "{key}" must be one column of seconds. To use whole videos, give span=False.'
        )
    # By way of its digits, a float32 gives back the time that was written.
    return column.numpy().astype(str).astype(float)
