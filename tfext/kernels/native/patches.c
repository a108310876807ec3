// TfextPatches normalizes images, cuts them into patches, and may put each patch's channels first.
// With one patch for each image that is a change of layout, which tf.transpose does far more
// slowly.
#include <string.h>

#include "avx2.h"
#include "render.h"

// As patches.py packs it. `patches` there explains the fields.
typedef struct {
  int32_t height, width;  // A patch's size.
  int32_t merge, planar, copies;
} PatchLayout;

INLINE void split(const uint8_t *restrict row, int64_t width, int64_t channels, size_t bytes,
                  uint8_t *restrict planes) {
  for (int64_t x = 0; x < width; x++)
    for (int64_t c = 0; c < channels; c++)
      memcpy(planes + (c * width + x) * bytes, row + (x * channels + c) * bytes, bytes);
}

VECTORISED static void split_rgb(const float *restrict row, int64_t width, float *restrict red,
                                 float *restrict green, float *restrict blue) {
  for (int64_t x = 0; x < width; x++) {
    red[x] = row[3 * x];
    green[x] = row[3 * x + 1];
    blue[x] = row[3 * x + 2];
  }
}

static void split_row(const uint8_t *row, int64_t width, int64_t channels, size_t bytes,
                      uint8_t *planes) {
  float *floats = (float *)planes;
  if (bytes == 4 && channels == 3)
    split_rgb((const float *)row, width, floats, floats + width, floats + 2 * width);
  else if (bytes == 1)
    split(row, width, channels, 1, planes);
  else
    split(row, width, channels, bytes, planes);
}

static const char *patches(Call *call) {
  const Tensor *images = &call->inputs[0], *packed = &call->inputs[1], *table = &call->inputs[2];
  REQUIRE(images->rank == 4 && images->item_bytes, "the images must be numeric, and NxHxWxC");
  REQUIRE(packed->count * sizeof(int32_t) == sizeof(PatchLayout),
          "the layout has the wrong length");
  const PatchLayout layout = *(const PatchLayout *)packed->data;
  int64_t height = images->dims[1], width = images->dims[2], channels = images->dims[3];
  REQUIRE(layout.copies > 0 && layout.merge > 0, "no such layout");
  bool normalizes = table->count > 0;
  TF_DataType type = normalizes ? TF_FLOAT : images->type;
  REQUIRE(call->inputs[3].type == type && (!normalizes || images->type == TF_UINT8),
          "only uint8 is normalized, to float32");
  uint8_t *out = call_output(call, type, 2, (int64_t[]){images->count, layout.copies});
  REQUIRE(out, OUT_OF_MEMORY);
  if (!images->count) return NULL;
  REQUIRE(layout.height > 0 && layout.width > 0 &&
              height % ((int64_t)layout.height * layout.merge) == 0 &&
              width % ((int64_t)layout.width * layout.merge) == 0,
          "the patches do not fit");

  int64_t planes = layout.planar ? channels : 1, columns = width / layout.width,
          merge = layout.merge;
  size_t bytes = TF_DataTypeSize(type), row_bytes = width * channels * bytes;
  size_t piece = row_bytes / planes / columns;
  bool streams = columns == 1 && images->count * bytes >= MIN_STREAMED_BYTES;
  uint8_t *normalized = call_buffer(call, row_bytes, 1),
          *planar_row = call_buffer(call, row_bytes, 1);
  REQUIRE(normalized && planar_row, OUT_OF_MEMORY);
  Normalization normalization;
  if (normalizes) TRY(expand_normalization(call, table, channels, width, &normalization));
  for (int64_t y = 0; y < images->dims[0] * height; y++) {
    const uint8_t *row = (const uint8_t *)images->data + y * width * channels * images->item_bytes;
    if (normalizes) {
      normalize_bytes(row, &normalization, width * channels, (float *)normalized);
      row = normalized;
    }
    if (planes > 1) {
      split_row(row, width, channels, bytes, planar_row);
      row = planar_row;
    }
    int64_t down = y / layout.height, first = down / merge * merge * columns + down % merge * merge;
    for (int64_t plane = 0; plane < planes; plane++)
      for (int64_t square = 0; square < columns / merge; square++)
        for (int64_t across = 0; across < merge; across++, row += piece) {
          int64_t patch = first + square * merge * merge + across;
          int64_t line =
              (patch * planes + plane) * layout.copies * layout.height + y - down * layout.height;
          for (int64_t copy = 0; copy < layout.copies; copy++)
            (streams ? stream_out : memcpy)(out + (line + copy * layout.height) * piece, row,
                                            piece);
        }
  }
  end_streaming();
  return NULL;
}

REGISTER(patches, .name = "TfextPatches", .attrs = {"T: type", "Out: type"},
         .inputs = {"images: T", "cut: int32", "tone: float", "like: Out"},
         .outputs = {"patches: Out"})
