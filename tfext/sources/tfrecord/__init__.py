"""TFRecord files: their framing, index and schema."""
