// The pool is a short list of idle buffers. One is reused only for exactly its own size, since a
// pipeline's batches mostly repeat a few sizes.
#include "pool.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { ALIGNMENT = 64, HUGE_PAGE = 2 << 20, MAX_IDLE_BUFFERS = 64 };
static const size_t MAX_IDLE_BYTES = (size_t)1 << 30;

typedef struct {
  void *data;
  size_t bytes;
} Buffer;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;  // Guards the next three.
static Buffer idle[MAX_IDLE_BUFFERS];                      // Oldest first.
static int num_idle;
static size_t idle_bytes;

// Removes a buffer from the list. The caller holds the mutex.
static void *take_idle(int index) {
  Buffer buffer = idle[index];
  num_idle--;
  idle_bytes -= buffer.bytes;
  memmove(&idle[index], &idle[index + 1], (num_idle - index) * sizeof(Buffer));
  return buffer.data;
}

static void *allocate(size_t bytes) {
  void *data;
  size_t alignment = bytes >= 2 * HUGE_PAGE ? HUGE_PAGE : ALIGNMENT;
  if (posix_memalign(&data, alignment, bytes ? bytes : 1)) return NULL;
#ifdef MADV_HUGEPAGE
  if (alignment == HUGE_PAGE) madvise(data, bytes, MADV_HUGEPAGE);
#endif
  return data;
}

void *pool_acquire(size_t bytes) {
  if (bytes < MIN_POOLED_BYTES) return allocate(bytes);
  void *reused = NULL;
  void *evicted = NULL;
  pthread_mutex_lock(&mutex);
  for (int i = num_idle - 1; i >= 0 && !reused; i--)
    if (idle[i].bytes == bytes) reused = take_idle(i);
  // A miss evicts the oldest buffer, so that sizes which never recur do not pile up.
  if (!reused && num_idle) evicted = take_idle(0);
  pthread_mutex_unlock(&mutex);
  free(evicted);
  return reused ? reused : allocate(bytes);
}

void pool_release(void *data, size_t bytes) {
  if (bytes < MIN_POOLED_BYTES || bytes > MAX_IDLE_BYTES) {
    free(data);
    return;
  }
  pthread_mutex_lock(&mutex);
  while (num_idle == MAX_IDLE_BUFFERS || idle_bytes + bytes > MAX_IDLE_BYTES) free(take_idle(0));
  idle[num_idle++] = (Buffer){data, bytes};
  idle_bytes += bytes;
  pthread_mutex_unlock(&mutex);
}
