"""From a source to a `tf.data.Dataset`: order, reading, batches and problems."""
