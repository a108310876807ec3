// Recycles the kernels' large outputs. malloc maps a batch afresh each time, and the page faults
// of first writing to it cost several times the writing itself.
#pragma once

#include <stddef.h>

enum { MIN_POOLED_BYTES = 1 << 20 };

// Memory aligned as TensorFlow wants it, or NULL.
void *pool_acquire(size_t bytes);
void pool_release(void *data, size_t bytes);
