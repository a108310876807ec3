"""Tar files: their members, and the records that those make."""
