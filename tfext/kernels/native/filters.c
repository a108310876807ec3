// Sharpness as Pillow's, and a Gaussian blur as SciPy's.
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
  blend_levels(out + step, row + step, factor, stride - 2 * step, out + step);
}

void sharpen(Frame frame, float factor, float rounding, uint8_t *out) {
  int64_t stride = frame.width * frame.channels;
  memcpy(out, frame.data, count_of(frame));  // The outermost pixels stay.
  for (int64_t y = 1; frame.width > 2 && y < frame.height - 1; y++)
    sharpen_row(frame.data + y * stride, stride, frame.channels, factor, rounding, out + y * stride);
}

// The place within `size` that `at` mirrors, with the edge pixel counted twice.
static int64_t reflected(int64_t at, int64_t size) {
  if (at >= 0 && at < size) return at;
  at = (at % (2 * size) + 2 * size) % (2 * size);
  return at < size ? at : 2 * size - 1 - at;
}

VECTORISED static void add_byte_pair(const uint8_t *restrict a, const uint8_t *restrict b,
                                     float weight, int64_t length, float *restrict sum) {
  for (int64_t i = 0; i < length; i++) sum[i] += weight * (uint16_t)(a[i] + b[i]);
}

VECTORISED static void blur_across(const float *restrict row, const float *weights, int radius,
                                   int64_t step, int64_t length, float *restrict sum) {
  for (int64_t i = 0; i < length; i++) sum[i] = 2 * weights[0] * row[i];
  for (int tap = 1; tap <= radius; tap++) {
    const float *left = row - tap * step, *right = row + tap * step, weight = weights[tap];
    for (int64_t i = 0; i < length; i++) sum[i] += weight * (left[i] + right[i]);
  }
}

bool blur(Call *call, Frame frame, double sigma, uint8_t *out) {
  int radius = 3.5 * sigma + 0.5;  // What lies further out weighs under a tenth of a level.
  int64_t step = frame.channels, length = frame.width * step;
  float *weights = call_buffer(call, radius + 1, sizeof(float)), total = 0;
  float *padded = call_buffer(call, length + 2 * radius * step, sizeof(float));
  float *sum = call_buffer(call, length, sizeof(float));
  if (!weights || !padded || !sum) return false;
  // Taps come in pairs, and the middle one is its own other half.
  for (int tap = 0; tap <= radius; tap++)
    total += 2 * (weights[tap] = tap ? exp(-0.5 * tap * tap / (sigma * sigma)) : 0.5);
  for (int tap = 0; tap <= radius; tap++) weights[tap] /= total;

  float *row = padded + radius * step;
  for (int64_t y = 0; y < frame.height; y++) {
    memset(row, 0, length * sizeof(float));
    for (int tap = 0; tap <= radius; tap++)
      add_byte_pair(frame.data + reflected(y - tap, frame.height) * length,
                    frame.data + reflected(y + tap, frame.height) * length, weights[tap], length, row);
    for (int64_t beyond = 1; beyond <= radius; beyond++) {
      int64_t left = -beyond, right = frame.width - 1 + beyond;
      for (int k = 0; k < step; k++) {
        row[left * step + k] = row[reflected(left, frame.width) * step + k];
        row[right * step + k] = row[reflected(right, frame.width) * step + k];
      }
    }
    blur_across(row, weights, radius, step, length, sum);
    round_to_bytes(sum, length, out + y * length);
  }
  return true;
}
