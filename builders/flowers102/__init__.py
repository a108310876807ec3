"""The TFDS dataset flowers102."""
