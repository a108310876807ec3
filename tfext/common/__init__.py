"""Argument checks, the cache, archives, and tf.data's missing control flow."""
