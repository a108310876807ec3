"""A pretrained model's own preprocessing, from its config."""
