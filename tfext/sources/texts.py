"""Decodes text files, such as captions, inside a graph, and peeks into them in Python."""

import codecs

import tensorflow as tf

from tfext import storage
from tfext.engine.checks import Checks

_ENCODINGS_BY_BYTE_ORDER_MARK = {codecs.BOM_UTF16_LE: "UTF-16LE", codecs.BOM_UTF16_BE: "UTF-16BE"}


def first_line(path: str) -> str:
    """Returns the ASCII of a file's first line that is not blank, by which to tell what it is."""
    text = storage.start_of(path).lstrip()
    return text.partition("\n")[0].partition("\r")[0].strip()


def decode_texts(contents: tf.Tensor, subjects: str | tf.Tensor, context: Checks) -> tf.Tensor:
    """Returns the files as UTF-8, without a byte order mark, Windows line ends or outer space.

    Args:
      contents: A vector with the bytes of each file, in UTF-8 or in UTF-16 with a byte order mark.
      subjects: How an error names the file: one string for all, or a vector with one for each.
      context: Takes the error for a file in any other encoding.
    """
    first_bytes = tf.strings.substr(contents, 0, 2)
    texts = contents
    for mark, encoding in _ENCODINGS_BY_BYTE_ORDER_MARK.items():
        transcoded = tf.strings.unicode_transcode(contents, encoding, "UTF-8")
        texts = tf.where(first_bytes == mark, transcoded, texts)

    # Transcoding replaces invalid bytes, so only valid UTF-8 comes back unchanged.
    is_utf8 = tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8") == texts
    context.require(is_utf8, subjects, " is not UTF-8 text. Save it as UTF-8.")
    return tf.strings.strip(tf.strings.regex_replace(texts, r"^\x{FEFF}|\r(\n)", r"\1"))
