// The usual resize across a row, from three floats a pixel to three bytes, four pixels at a time.
// It gives the same bits as blend_pixels and round_to_bytes, in half the instructions.
#pragma once

#include "taps.h"

// The weights, laid out for blend_rgb. NULL where the processor cannot run it, or memory is short.
const float *spread_rgb_weights(Call *, const Taps *);
// Makes all but the last few pixels, and tells how many it made.
int64_t blend_rgb(const float *row, const Taps *, const float *spread_weights, uint8_t *out);
