// The colour steps that read neighbouring pixels: Pillow's sharpness, and SciPy's Gaussian blur.
#include <math.h>
#include <string.h>

#include "augment.h"
#include "rows.h"

VECTORISED static void sharpen_row(const uint8_t *restrict row, int64_t stride, int64_t step,
                                   float factor, float rounding, uint8_t *restrict out) {
  const uint8_t *above = row - stride, *below = row + stride;
  for (int64_t i = step; i < stride - step; i++) {
    uint16_t sum = above[i - step] + above[i] + above[i + step] + row[i - step] + 5 * row[i] +
                   row[i + step] + below[i - step] + below[i] + below[i + step];
    out[i] = (int32_t)(sum * (1.0f / 13) + rounding);
  }
  blend_values(out + step, row + step, factor, stride - 2 * step, out + step);
}

void sharpen(Frame frame, float factor, float rounding, uint8_t *out) {
  int64_t stride = frame.width * frame.channels;
  memcpy(out, frame.data, count_of(frame));  // The outermost pixels stay.
  for (int64_t y = 1; frame.width > 2 && y < frame.height - 1; y++)
    sharpen_row(frame.data + y * stride, stride, frame.channels, factor, rounding,
                out + y * stride);
}

// Reflects an index into the range 0 to `size`, so that the edge pixel is repeated.
static int64_t reflect_index(int64_t index, int64_t size) {
  if (index >= 0 && index < size) return index;
  index = (index % (2 * size) + 2 * size) % (2 * size);
  return index < size ? index : 2 * size - 1 - index;
}

typedef float Floats __attribute__((vector_size(32), aligned(4), may_alias));

enum { VECTORS = 4, AT_ONCE = 8 * VECTORS };  // Rows are padded to a multiple of it.

// Computes a weighted sum of `count` pairs of rows. The two rows of a pair have the same weight.
VECTORISED static void blend_pairs(const float **pairs, const float *weights, int count,
                                   int64_t length, float *out) {
  for (int64_t i = 0; i < length; i += AT_ONCE) {
    Floats sums[VECTORS] = {0};
    for (int tap = 0; tap < count; tap++) {
      const Floats *a = (const Floats *)(pairs[2 * tap] + i),
                   *b = (const Floats *)(pairs[2 * tap + 1] + i);
      for (int k = 0; k < VECTORS; k++) sums[k] += weights[tap] * (a[k] + b[k]);
    }
    for (int k = 0; k < VECTORS; k++) ((Floats *)(out + i))[k] = sums[k];
  }
}

bool blur(Call *call, Frame frame, double sigma, uint8_t *out) {
  int radius = 3.5 * sigma + 0.5;  // What lies further out adds under 0.1 to a pixel value.
  int64_t step = frame.channels, length = frame.width * step,
          padded = (length + AT_ONCE - 1) & -AT_ONCE;
  int64_t kept = MIN(2 * radius + 1, frame.height);  // How many recent rows are kept as floats.
  float *weights = call_buffer(call, radius + 1, sizeof(float)), total = 0;
  const float **down = call_buffer(call, 4 * (radius + 1), sizeof(float *));
  float *rows = call_scratch(call, (kept + 2) * padded + 2 * radius * step, sizeof(float));
  if (!weights || !down || !rows) return false;
  const float **across = down + 2 * (radius + 1);
  float *sum = rows + kept * padded, *row = sum + padded + radius * step;
  // Taps come in symmetric pairs. The middle one is paired with itself, at half its weight.
  for (int tap = 0; tap <= radius; tap++) {
    total += 2 * (weights[tap] = tap ? exp(-0.5 * tap * tap / (sigma * sigma)) : 0.5);
    across[2 * tap] = row - tap * step;
    across[2 * tap + 1] = row + tap * step;
  }
  for (int tap = 0; tap <= radius; tap++) weights[tap] /= total;

  for (int64_t y = 0, converted = 0; y < frame.height; y++) {
    for (; converted < MIN(y + radius + 1, frame.height); converted++)
      bytes_to_floats(frame.data + converted * length, length, rows + converted % kept * padded);
    for (int i = 0; i < 2 * (radius + 1); i++)
      down[i] = rows + (uint32_t)reflect_index(y + (i % 2 ? i / 2 : -i / 2), frame.height) %
                           (uint32_t)kept * padded;
    blend_pairs(down, weights, radius + 1, length, row);
    for (int64_t beyond = 1; beyond <= radius; beyond++) {
      int64_t left = -beyond, right = frame.width - 1 + beyond;
      for (int k = 0; k < step; k++) {
        row[left * step + k] = row[reflect_index(left, frame.width) * step + k];
        row[right * step + k] = row[reflect_index(right, frame.width) * step + k];
      }
    }
    blend_pairs(across, weights, radius + 1, length, sum);
    round_to_bytes(sum, length, out + y * length);
  }
  return true;
}
