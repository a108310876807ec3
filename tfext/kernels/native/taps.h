// Works out, along one axis, which source pixels make each output pixel and with what weights. A
// tap is one such source pixel.
#pragma once

#include "kernel.h"

// In the order of _FILTERS in render.py.
typedef enum {
  NEAREST,
  NEAREST_ALIGNED,
  BILINEAR,
  BILINEAR_ALIGNED,
  BILINEAR_ANTIALIASED,
  BICUBIC,
  BICUBIC_ANTIALIASED,
  AREA,
  // Pillow's. On bytes they round between the passes, and so their order matters.
  PILLOW_NEAREST,
  PILLOW_BOX,
  PILLOW_BILINEAR,
  PILLOW_HAMMING,
  PILLOW_BICUBIC,
  PILLOW_LANCZOS,
  // The same, but always across first.
  TORCHVISION_BILINEAR,
  TORCHVISION_BICUBIC,
  TORCHVISION_LANCZOS,
  NUM_FILTERS
} Filter;

static inline bool mixes_pixels(Filter filter) {
  return filter > NEAREST_ALIGNED && filter != PILLOW_NEAREST;
}

// One axis of a View (view.py).
typedef struct {
  int64_t source_size;                // The stored image's length.
  bool source_reversed;               // Whether it is stored in the opposite direction.
  int64_t window_start, window_size;  // The part that is resized.
  bool flip_before;
  int64_t scaled;        // The window's length once resized.
  int64_t low, high;     // The part of the resized window that shows.
  int64_t corner, size;  // The output's extent over the resized window. The rest is padding.
  bool flip_after;
} Axis;

typedef struct {
  int64_t before, count;  // How many output pixels are padding, and then image.
  int64_t start, end;     // The source pixels that any tap reads.
  int width;              // Taps for each output pixel. Unneeded ones weigh 0.
  int32_t *first;         // [count]: each one's first tap, counted from `start`.
  float *weights;         // [count][width], if the filter mixes pixels.
  float stretch;          // By how much the filter is widened. No weight exceeds 1.5 / stretch.
} Taps;

// The same with integer weights, for passes.h. A pixel's weights add up to exactly
// 2^(WEIGHT_BITS + extra_bits).
enum { WEIGHT_BITS = 14 };
typedef struct {
  int64_t count, start, end;
  int width, extra_bits;
  int32_t *first;
  int16_t *weights;
} FixedTaps;

const char *find_taps(Call *, const Axis *, Filter, Taps *);
