// TfextPatches: tones images, cuts them into patches, and may put each one's channels first. With
// one patch an image that is a change of layout, which tf.transpose does a value at a time.
#include <string.h>

#include "avx2.h"
#include "render.h"

// As patches.py packs it.
typedef struct {
  int32_t height, width;   // Of a patch.
  int32_t merge;           // Patches come in squares of so many a side.
  int32_t planar, copies;  // Whether channels come first, and then how often each.
} Cut;

INLINE void split(const uint8_t *restrict row, int64_t width, int64_t channels, size_t bytes,
                  uint8_t *restrict planes) {
  for (int64_t x = 0; x < width; x++)
    for (int64_t c = 0; c < channels; c++)
      memcpy(planes + (c * width + x) * bytes, row + (x * channels + c) * bytes, bytes);
}

VECTORISED static void split_rgb(const float *restrict row, int64_t width, float *restrict red,
                                 float *restrict green, float *restrict blue) {
  for (int64_t x = 0; x < width; x++)
    red[x] = row[3 * x], green[x] = row[3 * x + 1], blue[x] = row[3 * x + 2];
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
  const Tensor *images = &call->inputs[0], *packed = &call->inputs[1], *values = &call->inputs[2];
  REQUIRE(images->rank == 4 && images->item_bytes, "the images must be numeric, and NxHxWxC");
  REQUIRE(packed->count * sizeof(int32_t) == sizeof(Cut), "the cut has the wrong length");
  const Cut cut = *(const Cut *)packed->data;
  int64_t height = images->dims[1], width = images->dims[2], channels = images->dims[3];
  REQUIRE(cut.copies > 0 && cut.merge > 0, "no such cut");
  bool tones = values->count > 0;
  TF_DataType type = tones ? TF_FLOAT : images->type;
  REQUIRE(call->inputs[3].type == type && (!tones || images->type == TF_UINT8),
          "only uint8 is toned, to float32");
  uint8_t *out = call_output(call, type, 2, (int64_t[]){images->count, cut.copies});
  REQUIRE(out, OUT_OF_MEMORY);
  if (!images->count) return NULL;
  REQUIRE(cut.height > 0 && cut.width > 0 && height % ((int64_t)cut.height * cut.merge) == 0 &&
              width % ((int64_t)cut.width * cut.merge) == 0,
          "the patches do not fit");

  int64_t planes = cut.planar ? channels : 1, columns = width / cut.width, merge = cut.merge;
  size_t bytes = TF_DataTypeSize(type), row_bytes = width * channels * bytes;
  size_t piece = row_bytes / planes / columns;
  bool streams = columns == 1 && images->count * bytes >= MIN_STREAMED_BYTES;
  uint8_t *toned = call_buffer(call, row_bytes, 1), *apart = call_buffer(call, row_bytes, 1);
  REQUIRE(toned && apart, OUT_OF_MEMORY);
  Tone tone;
  if (tones) TRY(spread_tone(call, values, channels, width, &tone));
  for (int64_t y = 0; y < images->dims[0] * height; y++) {
    const uint8_t *row = (const uint8_t *)images->data + y * width * channels * images->item_bytes;
    if (tones) tone_bytes(row, &tone, width * channels, (float *)toned), row = toned;
    if (planes > 1) split_row(row, width, channels, bytes, apart), row = apart;
    int64_t down = y / cut.height, first = down / merge * merge * columns + down % merge * merge;
    for (int64_t plane = 0; plane < planes; plane++)
      for (int64_t square = 0; square < columns / merge; square++)
        for (int64_t across = 0; across < merge; across++, row += piece) {
          int64_t patch = first + square * merge * merge + across;
          int64_t line = (patch * planes + plane) * cut.copies * cut.height + y - down * cut.height;
          for (int64_t copy = 0; copy < cut.copies; copy++)
            (streams ? stream_out : memcpy)(out + (line + copy * cut.height) * piece, row, piece);
        }
  }
  end_streaming();
  return NULL;
}

REGISTER(patches, .name = "TfextPatches", .attrs = {"T: type", "Out: type"},
         .inputs = {"images: T", "cut: int32", "tone: float", "like: Out"},
         .outputs = {"patches: Out"})
