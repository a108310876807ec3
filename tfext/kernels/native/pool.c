// The pool is a list of idle buffers. Padded batches vary in size, so a buffer is reused for
// anything down to half of its own.
#include "pool.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { HUGE_PAGE = 2 << 20, MAX_IDLE_BUFFERS = 1024 };
static const size_t MAX_IDLE_BYTES = (size_t)1 << 30;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;  // Guards the next three.
static Buffer idle[MAX_IDLE_BUFFERS];                      // Oldest first.
static int num_idle;
static size_t idle_bytes;

// Removes a buffer from the list. The caller holds the mutex.
static Buffer take_idle(int index) {
  Buffer buffer = idle[index];
  num_idle--;
  idle_bytes -= buffer.capacity;
  memmove(&idle[index], &idle[index + 1], (num_idle - index) * sizeof(Buffer));
  return buffer;
}

// Returns the index of the smallest idle buffer that suits, and of those the newest; or -1.
static int find_idle(size_t bytes) {
  int best = -1;
  for (int i = 0; i < num_idle; i++) {
    bool suits = idle[i].capacity >= bytes && idle[i].capacity / 2 <= bytes;
    if (suits && (best < 0 || idle[i].capacity <= idle[best].capacity)) best = i;
  }
  return best;
}

// Returns a capacity that somewhat larger batches fit in too. Pages that are never written to take
// no memory.
static size_t with_room_to_grow(size_t bytes) {
  if (bytes < 2 * HUGE_PAGE || bytes > MAX_IDLE_BYTES / 8) return bytes;
  size_t capacity = 2 * HUGE_PAGE;
  while (capacity < bytes) capacity *= 2;
  return capacity;
}

static Buffer allocate(size_t bytes) {
  void *data;
  size_t alignment = bytes >= 2 * HUGE_PAGE ? HUGE_PAGE : TENSOR_ALIGNMENT;
  if (posix_memalign(&data, alignment, bytes)) return (Buffer){NULL, 0};
#ifdef MADV_HUGEPAGE
  if (alignment == HUGE_PAGE) madvise(data, bytes, MADV_HUGEPAGE);
#endif
  return (Buffer){data, bytes};
}

Buffer pool_acquire(size_t bytes) {
  Buffer reused = {0}, evicted = {0};
  pthread_mutex_lock(&mutex);
  int index = find_idle(bytes);
  if (index >= 0)
    reused = take_idle(index);
  else if (num_idle)  // So that sizes which never recur do not pile up.
    evicted = take_idle(0);
  pthread_mutex_unlock(&mutex);
  free(evicted.data);
  return reused.data ? reused : allocate(with_room_to_grow(bytes));
}

void pool_release(Buffer buffer) {
  if (buffer.capacity > MAX_IDLE_BYTES) {
    free(buffer.data);
    return;
  }
  pthread_mutex_lock(&mutex);
  while (num_idle == MAX_IDLE_BUFFERS || idle_bytes + buffer.capacity > MAX_IDLE_BYTES)
    free(take_idle(0).data);
  idle[num_idle++] = buffer;
  idle_bytes += buffer.capacity;
  pthread_mutex_unlock(&mutex);
}
