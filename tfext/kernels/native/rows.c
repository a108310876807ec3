// Plain loops that the compiler vectorises. Where a count is small, a switch makes it a constant.
#include "rows.h"

#include <string.h>

#include "avx2.h"

typedef float Pixel __attribute__((vector_size(16), aligned(4), may_alias));

INLINE void blend_bytes(const uint8_t *restrict rows, int64_t stride, const float *restrict weights,
                        int count, bool add, int64_t length, float *restrict out) {
  for (int64_t i = 0; i < length; i++) {
    float sum = weights[0] * rows[i];
    for (int row = 1; row < count; row++) sum += weights[row] * rows[row * stride + i];
    out[i] = add ? out[i] + sum : sum;
  }
}

void blend_byte_rows(const uint8_t *rows, int64_t stride, const float *weights, int count,
                     int64_t length, float *out) {
  if (try_blend_byte_rows(rows, stride, weights, count, length, out)) return;
  int done = (count - 1) % 4 + 1;
  switch (done) {
    case 1: blend_bytes(rows, stride, weights, 1, false, length, out); break;
    case 2: blend_bytes(rows, stride, weights, 2, false, length, out); break;
    case 3: blend_bytes(rows, stride, weights, 3, false, length, out); break;
    default: blend_bytes(rows, stride, weights, 4, false, length, out);
  }
  for (; done < count; done += 4)
    blend_bytes(rows + done * stride, stride, weights + done, 4, true, length, out);
}

VECTORISED void blend_float_rows(const float *restrict rows, int64_t stride, const float *weights,
                                 int count, int64_t length, float *restrict out) {
  for (int64_t i = 0; i < length; i++) out[i] = weights[0] * rows[i];
  for (int row = 1; row < count; row++)
    for (int64_t i = 0; i < length; i++) out[i] += weights[row] * rows[row * stride + i];
}

// Treats up to four channels as one vector. The next pixel overwrites its spare lanes.
INLINE void blend_vectors(const float *restrict row, const Taps *taps, int width, int64_t channels,
                          float *restrict out) {
  const int32_t *first = taps->first;
  const float *weights = taps->weights;
  for (int64_t left = taps->count; left; left--, weights += width, out += channels) {
    const float *source = row + *first++ * channels;
    Pixel sum = weights[0] * *(const Pixel *)source;
    for (int tap = 1; tap < width; tap++)
      sum += weights[tap] * *(const Pixel *)(source + tap * channels);
    *(Pixel *)out = sum;
  }
}

VECTORISED void blend_pixels(const float *row, const Taps *taps, int64_t channels, bool finite,
                             float *out) {
  if (finite && channels <= 4) {
    switch (channels == 3 ? taps->width : 0) {
      case 2: blend_vectors(row, taps, 2, 3, out); return;
      case 3: blend_vectors(row, taps, 3, 3, out); return;
      case 4: blend_vectors(row, taps, 4, 3, out); return;
      case 5: blend_vectors(row, taps, 5, 3, out); return;
      case 6: blend_vectors(row, taps, 6, 3, out); return;
      default: blend_vectors(row, taps, taps->width, channels, out); return;
    }
  }
  for (int64_t i = 0; i < taps->count; i++) {
    const float *weights = taps->weights + i * taps->width;
    const float *source = row + taps->first[i] * channels;
    for (int64_t channel = 0; channel < channels; channel++) {
      float sum = 0;
      for (int tap = 0; tap < taps->width; tap++)
        if (weights[tap] != 0) sum += weights[tap] * source[tap * channels + channel];
      *out++ = sum;
    }
  }
}

INLINE void pick(const uint8_t *restrict row, const Taps *taps, size_t bytes,
                 uint8_t *restrict out) {
  const int32_t *first = taps->first;
  for (int64_t i = 0, count = taps->count; i < count; i++)
    memcpy(out + i * bytes, row + first[i] * bytes, bytes);
}

void pick_pixels(const uint8_t *row, const Taps *taps, size_t pixel_bytes, uint8_t *out) {
  switch (pixel_bytes) {
    case 1: pick(row, taps, 1, out); break;
    case 3: pick(row, taps, 3, out); break;
    case 4: pick(row, taps, 4, out); break;
    default: pick(row, taps, pixel_bytes, out);
  }
}

INLINE void spread(const uint8_t *restrict row, int64_t count, size_t bytes, int64_t step,
                   uint8_t *restrict out) {
  for (int64_t i = 0; i < count; i++) memcpy(out + i * step * bytes, row + i * bytes, bytes);
}

void spread_pixels(const uint8_t *row, int64_t count, size_t pixel_bytes, int64_t step,
                   uint8_t *out) {
  switch (pixel_bytes) {
    case 3: spread(row, count, 3, step, out); break;
    case 4: spread(row, count, 4, step, out); break;
    default: spread(row, count, pixel_bytes, step, out);
  }
}

VECTORISED void round_to_bytes(const float *restrict row, int64_t length, uint8_t *restrict out) {
  const float no_fraction = 12582912;  // 1.5 * 2^23. Adding it rounds a float, half to even.
  for (int64_t i = 0; i < length; i++) {
    int32_t value = (row[i] + no_fraction) - no_fraction;
    out[i] = CLAMP(value, 0, 255);
  }
}

const char *expand_normalization(Call *call, const Tensor *table, int64_t channels, int64_t pixels,
                                 bool planar, Normalization *normalization) {
  REQUIRE(table->rank == 2 && table->dims[0] == 6 &&
              (table->dims[1] == 1 || table->dims[1] == channels),
          "the value range does not fit the image's channels");
  int64_t columns = table->dims[1], length = pixels * channels;
  float *rows = call_buffer(call, 2 * length, sizeof(float));
  REQUIRE(rows, OUT_OF_MEMORY);
  const float *given = table->data;
  if (planar) {
    for (int64_t i = 0; i < 2 * columns; i++)
      repeat_pixel(given + i, sizeof(float), length / columns, rows + i * length / columns);
  } else {
    repeat_pixel(given, columns * sizeof(float), length / columns, rows);
    repeat_pixel(given + columns, columns * sizeof(float), length / columns, rows + length);
  }
  *normalization = (Normalization){rows,
                                   rows + length,
                                   given[2 * columns],
                                   given[3 * columns],
                                   given[4 * columns],
                                   given[5 * columns]};
  return NULL;
}

INLINE float normalize_value(float value, Normalization normalization, int64_t i) {
  value = (value - normalization.shift[i]) / normalization.divisor[i] * normalization.factor +
          normalization.bias;
  value = value < normalization.low ? normalization.low : value;
  return value > normalization.high ? normalization.high : value;
}

VECTORISED void normalize_bytes(const uint8_t *restrict row, const Normalization *normalization,
                                int64_t length, float *restrict out) {
  const Normalization local = *normalization;
  for (int64_t i = 0; i < length; i++) out[i] = normalize_value(row[i], local, i);
}

VECTORISED void normalize_floats(const float *restrict row, const Normalization *normalization,
                                 int64_t length, float *restrict out) {
  const Normalization local = *normalization;
  for (int64_t i = 0; i < length; i++) out[i] = normalize_value(row[i], local, i);
}

void repeat_pixel(const void *pixel, size_t pixel_bytes, int64_t count, void *out) {
  size_t total = pixel_bytes * count;
  if (total) memcpy(out, pixel, pixel_bytes);
  for (size_t done = pixel_bytes; done < total; done *= 2)
    memcpy((uint8_t *)out + done, out, MIN(done, total - done));
}
