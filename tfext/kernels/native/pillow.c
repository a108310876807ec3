// Hands the rarer image formats to pillow.py.
#include "codecs.h"
#include "hook.h"

// pillow.py declares the same struct.
typedef struct {
  Bytes file;
  Call *call;
  void *(*allocate)(Call *, size_t count, size_t item_bytes);
  int32_t wants_pixels, stored;
  // Python fills in the rest.
  int32_t height, width, orientation, file_channels;
  int32_t channels;   // How many `pixels` has.
  int32_t wide;       // Whether uint16 is wanted, and afterwards whether `pixels` has it.
  void *pixels;       // From `allocate`.
  int32_t is_out_of_memory;
  char problem[256];  // Empty after a success.
} PillowRequest;

static Hook pillow = {PTHREAD_RWLOCK_INITIALIZER, NULL};

EXPORTED void tfext_use_pillow(void (*answer)(void *)) { set_hook(&pillow, answer); }

const char *decode_with_pillow(Call *call, Bytes file, const DecodeOptions *options, Header *header,
                               Pixels *whole) {
  PillowRequest *request = call_buffer(call, 1, sizeof(PillowRequest));
  REQUIRE(request, OUT_OF_MEMORY);
  *request =
      (PillowRequest){file,
                      call,
                      call_buffer,
                      options != NULL,
                      options && options->stored,
                      .wide = options && options->wide,
                      .problem = "needs Pillow: call tfext.ops.load_kernels() in this process"};
  call_hook(&pillow, request);
  REQUIRE(!request->is_out_of_memory, OUT_OF_MEMORY);
  REQUIRE(!request->problem[0], request->problem);
  *header = (Header){header->format, request->height, request->width, request->orientation,
                     request->file_channels};
  if (options)
    *whole = (Pixels){request->pixels,
                      request->height,
                      request->width,
                      request->channels,
                      (int64_t)request->width * request->channels << request->wide,
                      request->wide ? TF_UINT16 : TF_UINT8};
  return NULL;
}
