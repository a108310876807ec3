// Rotates, crops, resizes, pads, flips and normalizes an image in one pass.
//
// unpack_view reads a view, and plan_view works out which source pixels make each output pixel
// (taps.h). Only those need to be decoded. render then makes the output a row at a time, with the
// loops of rows.h, or through passes.h for the filters of Pillow and torchvision.
#pragma once

#include "layout.h"
#include "rows.h"
#include "taps.h"

// The View of view.py, as render.py packs it. Pairs are (y, x) in the upright image.
typedef struct {
  int32_t window_start[2], window_size[2], scaled[2], low[2], high[2], corner[2], size[2];
  int32_t flip_before[2], flip_after[2], orientation, filter;
} View;

// Whether the output's rows are the stored image's columns.
static inline bool is_transposed(const View *view) { return view->orientation > 4; }

// A view, with its taps along the axes of the image as it is stored.
typedef struct {
  View view;
  Taps down, across;
} RenderPlan;

// A rectangle of an image.
typedef struct {
  const uint8_t *data;
  int64_t height, width, channels;
  int64_t stride;  // In bytes.
  TF_DataType type;
} Pixels;

const char *unpack_view(const Tensor *packed, View *);
// Finds the taps of `plan->view` in an image of this stored size.
const char *plan_view(Call *, int64_t height, int64_t width, RenderPlan *plan);
// Returns the rectangle of the image that the taps read.
Pixels crop_to_plan(Pixels whole, const RenderPlan *);
// Makes the call's next output from that rectangle. `normalization` is empty, or a table as
// `expand_normalization` takes it.
const char *render(Call *, const RenderPlan *, Pixels part, const Tensor *fill,
                   const Tensor *normalization);
// These two leave the pixels in their own type, and need a view that has some. The first writes
// them to `out`. The second hands each row to `write_row`, and takes no transposed view.
const char *render_frame(Call *, const RenderPlan *, Pixels part, const Tensor *fill, uint8_t *out);
const char *render_rows(Call *, const RenderPlan *, Pixels part, const Tensor *fill,
                        const RowWriter *, const void *padding);
