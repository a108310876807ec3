// Recycles the kernels' large buffers. malloc would map a batch afresh each time, and the page
// faults of first writing to it cost several times the writing itself.
#pragma once

#include <stddef.h>

enum { MIN_POOLED_BYTES = 1 << 20 };  // malloc is fast enough for less.

typedef struct {
  void *data;
  size_t capacity;
} Buffer;

// Returns at least so many uninitialised bytes, aligned as TensorFlow needs them. If memory is
// short, `data` is NULL.
Buffer pool_acquire(size_t bytes);

// Takes back a buffer from any thread.
void pool_release(Buffer);
