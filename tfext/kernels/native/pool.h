// Recycles the kernels' large output buffers. malloc would map a batch afresh each time, and the
// page faults of first writing to it cost several times the writing itself.
#pragma once

#include <stddef.h>

enum { MIN_POOLED_BYTES = 1 << 20 };

// Returns uninitialised memory that is aligned as TensorFlow needs it, or NULL.
void *pool_acquire(size_t bytes);

// Takes back a buffer from any thread. `bytes` must be the size that it was acquired with.
void pool_release(void *data, size_t bytes);
