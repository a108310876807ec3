// Allocates a call's scratch memory. Most of it comes from a block that each thread keeps between
// calls. That block is still in the cache, whereas malloc would often return fresh pages.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "kernel.h"
#include "pool.h"

enum { BLOCK_BYTES = 4 << 20, ALIGNMENT = 64 };
enum { MAX_POOLED_SCRATCH = 64 << 20 };  // More is for a rare, vast image, and not worth keeping.

#ifdef __SANITIZE_ADDRESS__
static const bool KEEPS_BLOCKS = false;  // So that the sanitizer knows each piece's bounds.
#else
static const bool KEEPS_BLOCKS = true;
#endif

// Comes before each piece that is an allocation of its own, and chains a call's pieces.
typedef struct {
  _Alignas(max_align_t) void *earlier;
  size_t pooled_capacity;  // 0 if it is from malloc.
} Link;

static pthread_key_t idle_block;

__attribute__((constructor)) static void make_key(void) { pthread_key_create(&idle_block, free); }

static void *from_block(Scratch *self, size_t bytes) {
  if (!KEEPS_BLOCKS || self->used + bytes >= BLOCK_BYTES) return NULL;
  if (!self->block) {
    self->block = pthread_getspecific(idle_block);
    pthread_setspecific(idle_block, NULL);
    if (!self->block && !(self->block = aligned_alloc(ALIGNMENT, BLOCK_BYTES))) return NULL;
  }
  void *piece = self->block + self->used;
  self->used += (bytes + ALIGNMENT - 1) & -ALIGNMENT;
  return piece;
}

void *call_buffer(Call *call, size_t count, size_t item_bytes) {
  size_t bytes;
  if (__builtin_mul_overflow(count, item_bytes, &bytes) || bytes > PTRDIFF_MAX / 2) return NULL;
  void *piece = from_block(&call->scratch, bytes);
  if (piece) return piece;
  bytes += sizeof(Link);
  bool is_pooled = KEEPS_BLOCKS && bytes >= MIN_POOLED_BYTES && bytes <= MAX_POOLED_SCRATCH;
  Buffer buffer = is_pooled ? pool_acquire(bytes) : (Buffer){malloc(bytes), 0};
  Link *link = buffer.data;
  if (!link) return NULL;
  *link = (Link){call->scratch.pieces, buffer.capacity};
  call->scratch.pieces = link;
  return link + 1;
}

void *call_scratch(Call *call, size_t count, size_t item_bytes) {
  void *data = call_buffer(call, count, item_bytes);
  return data ? memset(data, 0, count * item_bytes) : NULL;
}

void release_scratch(Scratch *self) {
  for (Link *link = self->pieces, *earlier; link; link = earlier) {
    earlier = link->earlier;
    if (link->pooled_capacity)
      pool_release((Buffer){link, link->pooled_capacity});
    else
      free(link);
  }
  if (self->block &&
      (pthread_getspecific(idle_block) || pthread_setspecific(idle_block, self->block)))
    free(self->block);
  *self = (Scratch){0};
}
