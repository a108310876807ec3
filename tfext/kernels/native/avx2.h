// Loops that compilers vectorise badly, written out for AVX2. Each does the start of its work, and
// tells how much: nothing on other processors. The portable loop, whose bits it gives, does the rest.
#pragma once

#include "taps.h"

#ifdef X86_VARIANTS

// The horizontal pass of RGB bytes, by weights that `spread_rgb_weights` gave, unless that was NULL.
const float *spread_rgb_weights(Call *, const Taps *);
int64_t blend_rgb(const float *row, const Taps *, const float *spread, uint8_t *out);
// Of `blend_byte_rows`, and of `blend_levels`.
int64_t blend_most_rows(const uint8_t *rows, int64_t stride, const float *weights, int count,
                        int64_t length, float *out);
int64_t blend_most_levels(const uint8_t *bases, const uint8_t *values, float factor, int64_t length,
                          uint8_t *out);

#else

#define spread_rgb_weights(...) NULL
#define blend_rgb(...) 0
#define blend_most_rows(...) 0
#define blend_most_levels(...) 0

#endif
