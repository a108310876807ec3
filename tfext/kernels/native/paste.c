// TfextPaste pastes images at given corners of a canvas, each cut to what falls on it.
#include <string.h>

#include "rows.h"

static void paste_row(const Tensor *part, const int32_t *corner, int64_t frame, int64_t y,
                      int64_t width, uint8_t *out) {
  const int64_t *dims = part->dims + part->rank - 3, bytes = dims[2] * part->item_bytes;
  int64_t row = y - corner[0], left = MAX(corner[1], 0), right = MIN(corner[1] + dims[1], width);
  if (row < 0 || row >= dims[0] || left >= right) return;
  int64_t first = (frame * dims[0] + row) * dims[1] + left - corner[1];
  memcpy(out + left * bytes, (const uint8_t *)part->data + first * bytes, (right - left) * bytes);
}

static const char *paste(Call *call) {
  const Tensor *corners = &call->inputs[0], *fill = &call->inputs[2], *parts = &call->inputs[3];
  const int32_t *size = call->inputs[1].data;
  const int count = call->num_inputs - 3, rank = parts->rank;
  REQUIRE(corners->count == 2 * count && call->inputs[1].count == 2 && MIN(size[0], size[1]) >= 0,
          "the canvas needs a size, and a corner for each part");
  REQUIRE((rank == 3 || rank == 4) && parts->item_bytes,
          "a part must be numeric, HxWxC or NxHxWxC");
  const int64_t frames = rank == 4 ? parts->dims[0] : 1, channels = parts->dims[rank - 1];
  for (const Tensor *part = parts; part < parts + count; part++)
    REQUIRE(part->rank == rank && part->dims[rank - 1] == channels &&
                (rank == 3 || part->dims[0] == frames),
            "the parts may differ in their height and width alone");
  REQUIRE(fill->count == 1 || fill->count == channels, "the fill does not fit the channels");

  const int64_t dims[] = {frames, size[0], size[1], channels};
  uint8_t *out = call_output(call, parts->type, rank, dims + 4 - rank);
  REQUIRE(out, OUT_OF_MEMORY);
  if (!frames || !size[0] || !size[1] || !channels) return NULL;
  const size_t row_bytes = size[1] * channels * parts->item_bytes;
  uint8_t *empty = call_buffer(call, row_bytes, 1);
  REQUIRE(empty, OUT_OF_MEMORY);
  repeat_pixel(fill->data, fill->count * fill->item_bytes, size[1] * channels / fill->count, empty);
  for (int64_t frame = 0; frame < frames; frame++)
    for (int64_t y = 0; y < size[0]; y++, out += row_bytes) {
      memcpy(out, empty, row_bytes);
      for (int i = 0; i < count; i++)
        paste_row(parts + i, (const int32_t *)corners->data + 2 * i, frame, y, size[1], out);
    }
  return NULL;
}

REGISTER(paste, .name = "TfextPaste", .attrs = {"T: type", "N: int >= 1"},
         .inputs = {"corners: int32", "size: int32", "fill: T", "parts: N * T"},
         .outputs = {"canvas: T"})
