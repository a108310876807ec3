"""Replacements for Paddle's `read_file` and `decode_jpeg`, which run eagerly and in graphs."""

from tfext.compat.paddle import decode_jpeg, read_file

__all__ = ["decode_jpeg", "read_file"]
