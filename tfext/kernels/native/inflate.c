// Decompresses zlib streams, for PNG files and for TfextInflate. It calls libdeflate, whose
// functions library.py finds and hands over.
#include <string.h>

#include "codecs.h"

static struct {
  void *(*alloc_decompressor)(void);
  void (*free_decompressor)(void *);
  int (*zlib_decompress)(void *, const void *in, size_t size, void *out, size_t room,
                         size_t *written);
  uint32_t (*crc32)(uint32_t, const void *, size_t);
} libdeflate;

EXPORTED void tfext_use_libdeflate(void *const *functions) {
  memcpy(&libdeflate, functions, sizeof(libdeflate));
}

bool has_deflate(void) { return libdeflate.crc32; }

uint32_t png_checksum(const uint8_t *data, size_t size) { return libdeflate.crc32(0, data, size); }

int64_t inflate_zlib(Bytes compressed, void *out, size_t room) {
  void *state = libdeflate.alloc_decompressor();
  if (!state) return NO_MEMORY_TO_INFLATE;
  size_t written;
  int failed =
      libdeflate.zlib_decompress(state, compressed.data, compressed.size, out, room, &written);
  libdeflate.free_decompressor(state);
  return failed ? DAMAGED_OR_TOO_LONG : (int64_t)written;
}

// Decompresses a stream into a tensor of `shape`, with the type of `like`. If the stream does not
// fit, the result is zeros, and if the shape is impossible its sides are 1.
static const char *inflate_tensor(Call *call) {
  const Tensor *data = &call->inputs[0], *shape = &call->inputs[1], *like = &call->inputs[2];
  REQUIRE(data->count == 1 && shape->count <= MAX_RANK && like->item_bytes,
          "it takes one string, and makes a numeric tensor of a few axes");
  REQUIRE(has_deflate(), "libdeflate is missing: call tfext.ops.load_kernels() first");
  Bytes compressed = string_at(data, 0);
  int64_t dims[MAX_RANK];
  double size = like->item_bytes, largest = size;
  for (int axis = 0; axis < shape->count; axis++) {
    dims[axis] = ((const int64_t *)shape->data)[axis];
    size *= dims[axis];
    largest *= dims[axis] < 0 ? 1e300 : MAX(dims[axis], 1);
  }
  bool ok = largest < 1e18 && size <= (double)compressed.size * MAX_INFLATION;
  for (int axis = 0; axis < shape->count && !ok; axis++) {
    dims[axis] = 1;
    size = like->item_bytes;
  }
  void *out = call_output(call, like->type, shape->count, dims);
  REQUIRE(out, OUT_OF_MEMORY);
  int64_t written = ok ? inflate_zlib(compressed, out, size) : DAMAGED_OR_TOO_LONG;
  REQUIRE(written != NO_MEMORY_TO_INFLATE, OUT_OF_MEMORY);
  ok = written == size;
  if (!ok) memset(out, 0, size);
  return call_output_status(call, ok, ok ? NULL : "is not a zlib stream of its shape");
}

REGISTER(inflate_tensor, .name = "TfextInflate", .attrs = {"T: type"},
         .inputs = {"data: string", "shape: int64", "like: T"},
         .outputs = {"values: T", "sound: bool", "note: string"})
