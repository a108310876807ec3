// The rarer formats, through pillow.py.
#include "codecs.h"
#include "hook.h"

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

static Hook pillow = {PTHREAD_RWLOCK_INITIALIZER, NULL};

EXPORTED void tfext_use_pillow(void (*answer)(void *)) { set_hook(&pillow, answer); }

const char *ask_pillow(Call *call, Bytes file, const Wanted *wanted, Header *header, Pixels *whole) {
  Question *q = call_buffer(call, 1, sizeof(Question));
  REQUIRE(q, OUT_OF_MEMORY);
  *q = (Question){file, call, call_buffer, wanted != NULL, wanted && wanted->stored,
                  .wide = wanted && wanted->wide,
                  .problem = "needs Pillow: call tfext.ops.load_kernels() in this process"};
  call_hook(&pillow, q);
  REQUIRE(!q->problem[0], q->problem);
  *header = (Header){header->format, q->height, q->width, q->orientation, q->own_channels};
  if (wanted)
    *whole = (Pixels){q->pixels, q->height, q->width, q->channels,
                      (int64_t)q->width * q->channels << q->wide, q->wide ? TF_UINT16 : TF_UINT8};
  return NULL;
}
