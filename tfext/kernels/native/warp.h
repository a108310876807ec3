// An affine or projective warp, for TfextWarp and for a step of TfextAugment.
#pragma once

#include "augment.h"

enum { PIXELS_AT_ONCE = 256 };

typedef struct {
  // The output is the part of the warped image at `start`, of this `size`, and flipped or not. The
  // frame is the part of the unwarped image that starts at `origin`.
  int32_t size[2], start[2], flip[2], origin[2];
  int32_t bilinear, projective;
  double matrix[9];  // Maps an output (y, x) to its source. An affine warp uses the first six.
} Warp;

// Where a batch of output pixels comes from in the frame, and whether that is inside it. For a
// bilinear warp, (y, x) is the pixel above and to the left, and `down` and `across` are the weights
// of its neighbours.
typedef struct {
  int32_t y[PIXELS_AT_ONCE], x[PIXELS_AT_ONCE], inside[PIXELS_AT_ONCE];
  float down[PIXELS_AT_ONCE], across[PIXELS_AT_ONCE];
} SourcePositions;

// The same for a whole row of the output, if the warp neither rotates nor shears.
typedef struct {
  int32_t y, inside;
  float down;
  bool is_skipped;  // Whether the row is left to the general loop.
} SourceRow;

// Warps one frame. `fill` has four values, of which the last serves for any further channels.
const char *warp(Call *, Frame, const Warp *, const double *fill, uint8_t *out);
// Makes a pixel of the frame's type from such a fill. NULL if memory is short.
uint8_t *make_fill_pixel(Call *, Frame, const double *values);

#ifdef X86_VARIANTS
// In warp_avx2.c, for RGB bytes. These return how many pixels, or columns, they have done.
int blend_most_pixels(Frame, const SourcePositions *, int count, const uint8_t *fill, uint8_t *out);
int blend_most_columns(Frame, const SourcePositions *, int count, const SourceRow *,
                       const int32_t size[2], const uint8_t *fill, uint8_t *out);
#else
#define blend_most_columns(frame, sources, count, rows, size, fill, out) \
  ((void)(fill), (void)(out), 0)
#define blend_most_pixels(...) 0
#endif
