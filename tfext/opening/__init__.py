"""Turns what the user names as a source (a path, a TFDS name, a list) into a `Source`."""
