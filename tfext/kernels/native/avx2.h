// Loops that compilers vectorise badly, written out for AVX2. Each gives the same bits as a
// portable loop, and reports how much it has done. The portable loop does the rest, which on other
// processors is everything.
#pragma once

#include "taps.h"

enum { TILE_ROWS = 32, TILE_COLUMNS = 16 };  // The bytes that are transposed at once.
enum { MIN_STREAMED_BYTES = 16 << 20 };  // No cache would hold such an output until it is read.

#ifdef X86_VARIANTS

// Lays the weights out for `blend_rgb`. NULL means that `blend_rgb` cannot be used.
const float *spread_rgb_weights(Call *, const Taps *);
// Resizes a row of RGB floats, and rounds it to bytes.
void blend_rgb(const float *row, const Taps *, const float *spread, uint8_t *out);
// Does the work of `blend_byte_rows` if it can, and tells whether it did.
bool try_blend_byte_rows(const uint8_t *rows, int64_t stride, const float *weights, int count,
                         int64_t length, float *out);
// Starts the work of `blend_values`, and returns how many values it has done.
int64_t blend_most_values(const uint8_t *bases, const uint8_t *values, float factor, int64_t length,
                          uint8_t *out);
// These two do the work of `blend` and `transpose` in passes.c if they can, and tell if they did.
bool try_blend_fixed(const FixedTaps *, const uint8_t *in, int64_t stride, int64_t length,
                     uint8_t *out, int64_t out_stride);
bool try_transpose(const uint8_t *in, int64_t stride, int64_t height, int64_t width, uint8_t *out,
                   int64_t out_stride);
// Copies a row of RGB bytes into three planes of `width` bytes, and tells whether it did.
bool try_split_rgb(const uint8_t *row, int64_t width, uint8_t *planes);
// A `memcpy` that does not first read `out` into the cache. Call `end_streaming` after the last.
void *stream_out(void *out, const void *in, size_t bytes);
#define end_streaming() __builtin_ia32_sfence()

#else

#define spread_rgb_weights(...) NULL
#define blend_rgb(...) (void)0
#define try_blend_byte_rows(...) false
#define blend_most_values(...) 0
#define try_blend_fixed(...) false
#define try_transpose(...) false
#define try_split_rgb(...) false
#define stream_out memcpy
#define end_streaming() (void)0

#endif
