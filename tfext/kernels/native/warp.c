// An affine warp. Its matrix takes the middle of an output pixel to a (y, x) place in the frame.
#include <math.h>
#include <string.h>

#include "augment.h"
#include "rows.h"

enum { BLOCK = 256 };

// Of so many output pixels: each one's place in the frame, and whether it is inside. For a
// bilinear one it is that of the pixel above and to the left, with the shares of the next ones.
typedef struct {
  int32_t y[BLOCK], x[BLOCK], inside[BLOCK];
  float down[BLOCK], across[BLOCK];
} Places;

INLINE void find_places(Frame frame, const double *matrix, bool bilinear, int64_t row, int32_t start,
                        int count, Places *restrict places) {
  const double y0 = matrix[0] * (row + 0.5) + matrix[2], x0 = matrix[3] * (row + 0.5) + matrix[5];
  const double dy = matrix[1], dx = matrix[4], height = frame.height, width = frame.width;
  for (int i = 0; i < count; i++) {
    double column = start + i + 0.5, y = y0 + dy * column, x = x0 + dx * column;
    if (!bilinear) {  // Whatever is outside comes to -1, or to the side's length.
      y = y >= 0 ? y : -1, x = x >= 0 ? x : -1;
      places->y[i] = y < height ? y : height, places->x[i] = x < width ? x : width;
      continue;
    }
    places->inside[i] = (y >= 0) & (y < height) & (x >= 0) & (x < width);
    y -= 0.5, x -= 0.5;
    y = y > 0 ? y : 0, x = x > 0 ? x : 0;
    y = y < height - 1 ? y : height - 1, x = x < width - 1 ? x : width - 1;
    places->y[i] = y, places->x[i] = x;
    places->down[i] = y - places->y[i], places->across[i] = x - places->x[i];
  }
}

INLINE void copy_nearest(Frame frame, const Places *places, int count, size_t bytes,
                         const uint8_t *fill, uint8_t *restrict out) {
  for (int i = 0; i < count; i++) {
    uint32_t y = places->y[i], x = places->x[i];
    bool inside = y < frame.height && x < frame.width;
    memcpy(out + i * bytes, inside ? frame.data + (y * frame.width + x) * bytes : fill, bytes);
  }
}

INLINE void blend_four(Frame frame, const Places *places, int count, int64_t channels, bool floats,
                       const uint8_t *fill, uint8_t *restrict out) {
#define AT(index) (floats ? ((const float *)frame.data)[index] : frame.data[index])
  size_t bytes = channels * (floats ? 4 : 1);
  for (int i = 0; i < count; i++, out += bytes) {
    if (!places->inside[i]) {
      memcpy(out, fill, bytes);
      continue;
    }
    int64_t at = (places->y[i] * frame.width + places->x[i]) * channels;
    int64_t right = places->x[i] + 1 < frame.width ? channels : 0;
    int64_t below = places->y[i] + 1 < frame.height ? frame.width * channels : 0;
    for (int64_t k = 0; k < channels; k++, at++) {
      float top = AT(at) + places->across[i] * (AT(at + right) - AT(at));
      float bottom = AT(at + below) + places->across[i] * (AT(at + below + right) - AT(at + below));
      float value = top + places->down[i] * (bottom - top);
      if (floats)
        ((float *)out)[k] = value;
      else
        out[k] = (int32_t)(value + 0.5f);
    }
  }
}

// A shift, or a shear along x, moves each row as a whole.
static void shift_row(Frame frame, const double *matrix, int64_t row, size_t bytes,
                      const uint8_t *fill, uint8_t *out) {
  double y = matrix[0] * (row + 0.5) + matrix[2], x = matrix[3] * (row + 0.5) + matrix[5] + 0.5;
  int64_t width = frame.width, shift = floor(CLAMP(x, -width, width));
  repeat_pixel(fill, bytes, width, out);
  if (y >= 0 && y < frame.height)
    memcpy(out + MAX(-shift, 0) * bytes, frame.data + ((int64_t)y * width + MAX(shift, 0)) * bytes,
           (width - MAX(shift, -shift)) * bytes);
}

VECTORISED void warp(Frame frame, const double *matrix, bool bilinear, const uint8_t *fill,
                     uint8_t *out) {
  size_t bytes = frame.channels * TF_DataTypeSize(frame.type);
  Places places;
  for (int64_t y = 0; y < frame.height; y++) {
    if (!bilinear && matrix[1] == 0 && matrix[4] == 1) {
      shift_row(frame, matrix, y, bytes, fill, out);
      out += frame.width * bytes;
      continue;
    }
    for (int64_t x = 0, count; x < frame.width; x += count, out += count * bytes) {
      count = MIN(BLOCK, frame.width - x);
      if (bilinear)
        find_places(frame, matrix, true, y, x, count, &places);
      else
        find_places(frame, matrix, false, y, x, count, &places);
      if (bilinear && frame.type == TF_FLOAT)
        blend_four(frame, &places, count, frame.channels, true, fill, out);
      else if (bilinear && frame.channels == 3)
        blend_four(frame, &places, count, 3, false, fill, out);
      else if (bilinear)
        blend_four(frame, &places, count, frame.channels, false, fill, out);
      else if (bytes == 3)
        copy_nearest(frame, &places, count, 3, fill, out);
      else if (bytes == 4)
        copy_nearest(frame, &places, count, 4, fill, out);
      else
        copy_nearest(frame, &places, count, bytes, fill, out);
    }
  }
}
