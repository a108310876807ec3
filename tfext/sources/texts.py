"""Text files that are read in the graph, by the rule of `storage.as_text`."""

from typing import Any

import tensorflow as tf

from tfext.engine.checks import Checks


def as_texts(contents: tf.Tensor, subjects: Any, context: Checks) -> tf.Tensor:
    """UTF-8 without a byte order mark, Windows line ends or the space around it."""
    marks, texts = tf.strings.substr(contents, 0, 2), contents
    for mark, encoding in {b"\xff\xfe": "UTF-16LE", b"\xfe\xff": "UTF-16BE"}.items():
        texts = tf.where(
            marks == mark, tf.strings.unicode_transcode(contents, encoding, "UTF-8"), texts
        )
    is_utf8 = tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8") == texts
    context.require(is_utf8, subjects, " is not UTF-8 text. Save it as UTF-8.")
    return tf.strings.strip(tf.strings.regex_replace(texts, r"^\x{FEFF}|\r(\n)", r"\1"))
