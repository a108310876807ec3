// zlib streams through libdeflate, whose functions library.py finds and hands over.
#include <string.h>

#include "codecs.h"

static struct {
  void *(*alloc_decompressor)(void);
  void (*free_decompressor)(void *);
  int (*zlib_decompress)(void *, const void *in, size_t size, void *out, size_t room, size_t *made);
  uint32_t (*crc32)(uint32_t, const void *, size_t);
} libdeflate;

EXPORTED void tfext_use_libdeflate(void *const *functions) {
  memcpy(&libdeflate, functions, sizeof(libdeflate));
}

bool has_deflate(void) { return libdeflate.crc32; }

uint32_t png_checksum(const uint8_t *data, size_t size) { return libdeflate.crc32(0, data, size); }

int64_t inflate_zlib(Bytes packed, void *out, size_t room) {
  void *state = libdeflate.alloc_decompressor();
  if (!state) return -1;
  size_t made;
  int failed = libdeflate.zlib_decompress(state, packed.data, packed.size, out, room, &made);
  libdeflate.free_decompressor(state);
  return failed ? -1 : (int64_t)made;
}

// The tensor of `shape` and of the type of `like` that a stream holds. If it holds no such thing,
// zeros with sides of 1.
static const char *inflate_tensor(Call *call) {
  const Tensor *data = &call->inputs[0], *shape = &call->inputs[1], *like = &call->inputs[2];
  REQUIRE(data->count == 1 && shape->count <= MAX_RANK && like->item_bytes,
          "it takes one string, and makes a numeric tensor of a few axes");
  REQUIRE(has_deflate(), "libdeflate is missing: call tfext.ops.load_kernels() first");
  Bytes packed = string_at(data, 0);
  int64_t dims[MAX_RANK];
  double size = like->item_bytes, largest = size;
  for (int axis = 0; axis < shape->count; axis++) {
    dims[axis] = ((const int64_t *)shape->data)[axis];
    size *= dims[axis], largest *= dims[axis] < 0 ? 1e300 : MAX(dims[axis], 1);
  }
  bool sound = largest < 1e18 && size <= (double)packed.size * MAX_INFLATION;
  for (int axis = 0; axis < shape->count && !sound; axis++) dims[axis] = 1, size = like->item_bytes;
  void *out = call_output(call, like->type, shape->count, dims);
  REQUIRE(out, OUT_OF_MEMORY);
  sound = sound && inflate_zlib(packed, out, size) == size;
  if (!sound) memset(out, 0, size);
  return call_verdict(call, sound, sound ? NULL : "is not a zlib stream of its shape");
}

REGISTER(inflate_tensor, .name = "TfextInflate", .attrs = {"T: type"},
         .inputs = {"data: string", "shape: int64", "like: T"},
         .outputs = {"values: T", "sound: bool", "note: string"})
