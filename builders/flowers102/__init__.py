"""The TFDS dataset `flowers102`: its builder, and the metadata files that TFDS reads."""
