// The rarer formats, through a callback into pillow.py. The graph then needs no Python node.
#include <pthread.h>

#include "codecs.h"

// As pillow.py declares it.
typedef struct {
  Bytes file;
  Call *call;
  void *(*allocate)(Call *, size_t count, size_t item_bytes);
  int32_t wants_pixels, stored;
  // The answer.
  int32_t height, width, orientation, own_channels, channels, wide;
  void *pixels;
  char problem[256];
} Question;

static pthread_rwlock_t lock = PTHREAD_RWLOCK_INITIALIZER;
static void (*_Atomic answer)(Question *);

// With NULL it waits for the calls under way, so that Python can then end.
EXPORTED void tfext_use_pillow(void (*function)(Question *)) {
  answer = function;
  pthread_rwlock_wrlock(&lock);
  pthread_rwlock_unlock(&lock);
}

const char *ask_pillow(Call *call, Bytes file, const Wanted *wanted, Header *header, Pixels *whole) {
  Question *q = call_buffer(call, 1, sizeof(Question));
  REQUIRE(q, OUT_OF_MEMORY);
  *q = (Question){file, call, call_buffer, wanted != NULL, wanted && wanted->stored,
                  .problem = "needs Pillow: call tfext.ops.load_kernels() in this process"};
  pthread_rwlock_rdlock(&lock);
  void (*function)(Question *) = answer;
  if (function) function(q);
  pthread_rwlock_unlock(&lock);
  REQUIRE(!q->problem[0], q->problem);
  *header = (Header){header->format, q->height, q->width, q->orientation, q->own_channels};
  if (wanted)
    *whole = (Pixels){q->pixels, q->height, q->width, q->channels,
                      (int64_t)q->width * q->channels << q->wide, q->wide ? TF_UINT16 : TF_UINT8};
  return NULL;
}
