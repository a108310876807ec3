"""What every layer uses: argument checks, files, threads and tf.data's missing control flow."""
