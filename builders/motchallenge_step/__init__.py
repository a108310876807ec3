"""The TFDS dataset `motchallenge_step`: its builder, and the metadata files that TFDS reads."""
