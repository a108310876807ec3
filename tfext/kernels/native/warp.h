// An affine or projective warp, for TfextWarp and for a step of TfextAugment.
#pragma once

#include "augment.h"

enum { PLACES_AT_ONCE = 256 };

typedef struct {
  // The output is this part of the warped picture, and the frame starts at `origin` of the other.
  int32_t size[2], start[2], flip[2], origin[2];
  int32_t bilinear, projective;
  double matrix[9];  // From the middle of a warped pixel to its (y, x) place. Affine, it has six.
} Warp;

// Of so many output pixels: each one's place in the frame, and whether it is inside. For a
// bilinear one it is that of the pixel above and to the left, with the shares of the next ones.
typedef struct {
  int32_t y[PLACES_AT_ONCE], x[PLACES_AT_ONCE], inside[PLACES_AT_ONCE];
  float down[PLACES_AT_ONCE], across[PLACES_AT_ONCE];
} Places;

// The same of a whole row of the output, where the warp neither turns nor shears.
typedef struct {
  int32_t y, inside;
  float down;
  bool is_left;  // To the general loop.
} RowPlace;

// `fill` has four values, of which the last serves for any more channels.
const char *warp(Call *, Frame, const Warp *, const double *fill, uint8_t *out);
// Such a pixel, of the frame's type. NULL if memory is short.
uint8_t *pixel_of(Call *, Frame, const double *values);

#ifdef X86_VARIANTS
// For RGB bytes. These tell how many of the pixels, or of the columns, they have done.
int blend_most_places(Frame, const Places *, int count, const uint8_t *fill, uint8_t *out);
int blend_most_columns(Frame, const Places *, int count, const RowPlace *, const int32_t size[2],
                       const uint8_t *fill, uint8_t *out);
#else
#define blend_most_columns(frame, places, count, rows, size, fill, out) ((void)(fill), (void)(out), 0)
#define blend_most_places(...) 0
#endif
