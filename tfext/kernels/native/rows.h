// The inner loops of rendering, each over one row.
#pragma once

#include "taps.h"

// How many floats the loops may touch beyond the end of a row of floats.
enum { ROW_SLACK = 8 };

// ((x - shift) / divisor) * factor + bias, clipped. Shifts and divisors are given for a whole row.
typedef struct {
  const float *shift, *divisor;
  float factor, bias, low, high;
} Normalization;

// Repeats a normalization's shifts and divisors for a row of so many pixels, whose channels are
// interleaved or in planes. `table` has a row for each field of a Normalization, and a column for
// each channel or one for all.
const char *expand_normalization(Call *, const Tensor *table, int64_t channels, int64_t pixels,
                                 bool planar, Normalization *);

// These two compute the weighted sum of `count` rows that lie `stride` values apart.
void blend_byte_rows(const uint8_t *rows, int64_t stride, const float *weights, int count,
                     int64_t length, float *out);
void blend_float_rows(const float *rows, int64_t stride, const float *weights, int count,
                      int64_t length, float *out);

// Resizes a row. `finite` says that it holds no NaN or infinity, which a weight of 0 would spread.
void blend_pixels(const float *row, const Taps *, int64_t channels, bool finite, float *out);
// Resizes a row by copying the one pixel that each tap names.
void pick_pixels(const uint8_t *row, const Taps *, size_t pixel_bytes, uint8_t *out);
// Writes a row's pixels `step` pixels apart, and so into a column.
void spread_pixels(const uint8_t *row, int64_t count, size_t pixel_bytes, int64_t step,
                   uint8_t *out);

void round_to_bytes(const float *row, int64_t length, uint8_t *out);
void normalize_bytes(const uint8_t *row, const Normalization *, int64_t length, float *out);
void normalize_floats(const float *row, const Normalization *, int64_t length, float *out);
// Fills `out` with `count` copies of a pixel.
void repeat_pixel(const void *pixel, size_t pixel_bytes, int64_t count, void *out);
