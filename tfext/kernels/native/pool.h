// Recycles the kernels' large buffers. malloc would map a batch afresh each time, and the page
// faults of first writing to it cost several times the writing itself.
#pragma once

#include <stddef.h>

// malloc is fast enough for less. Strings have a lower limit, because a chunk's are freed together,
// and malloc then gives all of their memory back to the system.
enum { MIN_POOLED_BYTES = 1 << 20, MIN_POOLED_STRING_BYTES = 1 << 17 };
enum { TENSOR_ALIGNMENT = 64 };

typedef struct {
  void *data;
  size_t capacity;
} Buffer;

// Returns at least so many uninitialised bytes, aligned as TensorFlow needs them. If memory is
// short, `data` is NULL. The buffer may also be passed to `free`.
Buffer pool_acquire(size_t bytes);

// Takes back a buffer from any thread.
void pool_release(Buffer);
