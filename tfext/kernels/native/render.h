// Turns, crops, resizes, pads, flips and tones an image in one pass.
#pragma once

#include "rows.h"
#include "taps.h"

// As render.py packs it. Pairs are (y, x) in the upright image.
typedef struct {
  int32_t window_start[2], window_size[2], scaled[2], low[2], high[2], corner[2], size[2];
  int32_t flip_before[2], flip_after[2], orientation, filter;
} View;

// A view, along the axes of the image as it is stored.
typedef struct {
  View view;
  Taps down, across;
} Plan;

// A rectangle of an image.
typedef struct {
  const uint8_t *data;
  int64_t height, width, channels;
  int64_t stride;  // In bytes.
  TF_DataType type;
} Pixels;

const char *unpack_view(const Tensor *packed, View *);
// Finds the taps of `plan->view` in an image of this stored size.
const char *plan_view(Call *, int64_t height, int64_t width, Plan *plan);
// The pixels that the taps read.
Pixels part_read(Pixels whole, const Plan *);
// Makes the call's next output from those. `tone` is empty, or as spread_tone takes it.
const char *render(Call *, const Plan *, Pixels part, const Tensor *fill, const Tensor *tone);
// `values` has a row for each field of a Tone, and a column for each channel or one for all.
const char *spread_tone(Call *, const Tensor *values, int64_t channels, int64_t pixels, Tone *);
