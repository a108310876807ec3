"""The TFDS dataset motchallenge_step."""
