"""Paddle's `read_file` and `decode_jpeg`, eagerly and in any graph, on the CPU."""

from tfext.compat.paddle import decode_jpeg, read_file

__all__ = ["decode_jpeg", "read_file"]
