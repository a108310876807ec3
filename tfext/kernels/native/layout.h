// Writes an image's rows into an output in the layout that a model takes, and normalizes them on
// the way.
//
// Every layout is a case of patches. An HxWxC image is a single patch, and a CxHxW image is a
// single planar one. The rows may be narrower than the output, which pads them on the right.
#pragma once

#include "rows.h"

// As layout.py packs it. `Layout` there explains the fields.
typedef struct {
  int32_t height, width;  // A patch's size.
  int32_t merge, planar, copies;
} PatchLayout;

typedef struct {
  // The caller sets these.
  PatchLayout layout;
  int64_t width, channels;  // Of the output's image.
  TF_DataType row_type;     // Of the rows that are given.
  bool is_large;            // Whether the output is too large to stay in the cache.
  uint8_t *out;
  // start_writer sets the rest.
  size_t item_bytes;  // In the output.
  bool normalizes;
  Normalization normalization;
  uint8_t *row, *planes;
} RowWriter;

// Checks that the patches divide an image of `height` rows, and allocates the buffers.
// `normalization` is empty, or a table as `expand_normalization` takes it.
const char *start_writer(Call *, RowWriter *, int64_t height, const Tensor *normalization);
// Writes row `y`, which has `count` pixels. If that is less than the width, `padding` is the one
// value, of the output's type, that fills the rest. A `y` beyond the image's height goes on into
// the next image. Call `end_streaming` after the last row.
void write_row(const RowWriter *, int64_t y, const uint8_t *pixels, int64_t count,
               const void *padding);
