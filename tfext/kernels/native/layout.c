// The row writer of layout.h, and TfextPatches, which runs it on whole tensors. With one patch for
// each image that is a change of layout, which tf.transpose does far more slowly.
#include "layout.h"

#include <string.h>

#include "avx2.h"

INLINE void split(const uint8_t *restrict row, int64_t width, int64_t channels, size_t bytes,
                  uint8_t *restrict planes) {
  for (int64_t x = 0; x < width; x++)
    for (int64_t c = 0; c < channels; c++)
      memcpy(planes + (c * width + x) * bytes, row + (x * channels + c) * bytes, bytes);
}

// Copies a row's channels into one plane each.
static void split_row(const uint8_t *row, int64_t width, int64_t channels, size_t bytes,
                      uint8_t *planes) {
  if (bytes == 1 && channels == 3 && try_split_rgb(row, width, planes)) return;
  if (bytes == 1)
    split(row, width, channels, 1, planes);
  else if (bytes == 4)
    split(row, width, channels, 4, planes);
  else
    split(row, width, channels, bytes, planes);
}

static int64_t count_planes(const RowWriter *self) {
  return self->layout.planar ? self->channels : 1;
}

const char *start_writer(Call *call, RowWriter *self, int64_t height, const Tensor *normalization) {
  const PatchLayout layout = self->layout;
  REQUIRE(layout.height > 0 && layout.width > 0 && layout.merge > 0 && layout.copies > 0 &&
              height % ((int64_t)layout.height * layout.merge) == 0 &&
              self->width % ((int64_t)layout.width * layout.merge) == 0,
          "the patches do not fit");
  self->normalizes = normalization->count > 0;
  REQUIRE(!self->normalizes || self->row_type == TF_UINT8, "only uint8 is normalized");
  self->item_bytes = TF_DataTypeSize(self->normalizes ? TF_FLOAT : self->row_type);
  self->row = call_buffer(call, self->width * self->channels, self->item_bytes);
  self->planes = call_buffer(call, self->width * self->channels, self->item_bytes);
  REQUIRE(self->row && self->planes, OUT_OF_MEMORY);
  if (!self->normalizes) return NULL;
  return expand_normalization(call, normalization, self->channels, self->width, layout.planar,
                              &self->normalization);
}

// Returns one plane of a row as the output has it: normalized, and padded to the full width.
static const uint8_t *finish_plane(const RowWriter *self, int64_t plane, const uint8_t *values,
                                   int64_t length, const void *padding) {
  int64_t full_length = self->width * self->channels / count_planes(self);
  if (!self->normalizes && length == full_length) return values;
  if (self->normalizes) {
    Normalization normalization = self->normalization;
    normalization.shift += plane * full_length;
    normalization.divisor += plane * full_length;
    normalize_bytes(values, &normalization, length, (float *)self->row);
  } else if (length) {
    memcpy(self->row, values, length * self->item_bytes);
  }
  repeat_pixel(padding, self->item_bytes, full_length - length,
               self->row + length * self->item_bytes);
  return self->row;
}

// A memcpy for the short pieces of patches, which a call would take longer for than the copying.
INLINE void copy_piece(uint8_t *out, const uint8_t *in, size_t bytes) {
  enum { BLOCK = 32 };
  if (bytes < BLOCK || bytes > 2 * BLOCK) {
    memcpy(out, in, bytes);
    return;
  }
  memcpy(out, in, BLOCK);
  memcpy(out + bytes - BLOCK, in + bytes - BLOCK, BLOCK);
}

// Cuts one plane of row `y` into a piece for each patch, and puts each into its place.
static void scatter_plane(const RowWriter *self, int64_t plane, int64_t y, const uint8_t *row) {
  const PatchLayout layout = self->layout;
  int64_t planes = count_planes(self), columns = self->width / layout.width, merge = layout.merge;
  size_t piece_bytes = layout.width * self->channels / planes * self->item_bytes;
  size_t copy_bytes = layout.height * piece_bytes, plane_bytes = layout.copies * copy_bytes;
  size_t patch_bytes = planes * plane_bytes;
  bool streams = self->is_large && columns == 1;

  // The patches of one square come together, and the squares are in reading order.
  int64_t patch_row = y / layout.height;
  int64_t first_patch = patch_row / merge * merge * columns + patch_row % merge * merge;
  uint8_t *square = self->out + first_patch * patch_bytes + plane * plane_bytes +
                    y % layout.height * piece_bytes;
  for (int64_t column = 0; column < columns; column += merge, square += merge * merge * patch_bytes)
    for (int64_t across = 0; across < merge; across++, row += piece_bytes)
      for (int64_t copy = 0; copy < layout.copies; copy++) {
        uint8_t *piece = square + across * patch_bytes + copy * copy_bytes;
        if (streams)
          stream_out(piece, row, piece_bytes);
        else
          copy_piece(piece, row, piece_bytes);
      }
}

void write_row(const RowWriter *self, int64_t y, const uint8_t *pixels, int64_t count,
               const void *padding) {
  int64_t planes = count_planes(self), length = count * self->channels / planes;
  size_t value_bytes = TF_DataTypeSize(self->row_type);
  if (planes > 1 || !count) {
    split_row(pixels, count, self->channels, value_bytes, self->planes);
    pixels = self->planes;
  }
  for (int64_t plane = 0; plane < planes; plane++, pixels += length * value_bytes)
    scatter_plane(self, plane, y, finish_plane(self, plane, pixels, length, padding));
}

static const char *patches(Call *call) {
  const Tensor *images = &call->inputs[0], *packed = &call->inputs[1], *table = &call->inputs[2];
  REQUIRE(images->rank == 4 && images->item_bytes, "the images must be numeric, and NxHxWxC");
  REQUIRE(packed->count * sizeof(int32_t) == sizeof(PatchLayout),
          "the layout has the wrong length");
  const PatchLayout layout = *(const PatchLayout *)packed->data;
  REQUIRE(layout.copies > 0, "no such layout");
  TF_DataType type = table->count ? TF_FLOAT : images->type;
  REQUIRE(call->inputs[3].type == type, "the output must have the images' type, or be normalized");
  uint8_t *out = call_output(call, type, 2, (int64_t[]){images->count, layout.copies});
  REQUIRE(out, OUT_OF_MEMORY);
  if (!images->count) return NULL;

  int64_t height = images->dims[1], width = images->dims[2], channels = images->dims[3];
  RowWriter writer = {
      .layout = layout,
      .width = width,
      .channels = channels,
      .row_type = images->type,
      .is_large = images->count * TF_DataTypeSize(type) >= MIN_STREAMED_BYTES,
      .out = out,
  };
  TRY(start_writer(call, &writer, height, table));
  const uint8_t *row = images->data;
  for (int64_t y = 0; y < images->dims[0] * height; y++) {
    write_row(&writer, y, row, width, NULL);
    row += width * channels * images->item_bytes;
  }
  end_streaming();
  return NULL;
}

REGISTER(patches, .name = "TfextPatches", .attrs = {"T: type", "Out: type"},
         .inputs = {"images: T", "cut: int32", "tone: float", "like: Out"},
         .outputs = {"patches: Out"})
