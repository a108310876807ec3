// Along one axis: which source pixels make each output pixel, and with what weights.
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
  int64_t source_size;                // Of the pixels at hand, which may be part of the window.
  bool source_reversed;               // They are stored in the opposite direction.
  int64_t window_start, window_size;  // What is resized,
  bool flip_before;                   // flipped or not,
  int64_t scaled;                     // and to what size.
  int64_t low, high;                  // The part of that which shows.
  int64_t corner, size;               // The output's place over it; the rest is padding.
  bool flip_after;
} Axis;

typedef struct {
  int64_t before, count;  // Output pixels of padding, then of picture.
  int64_t start, end;     // The source pixels that any tap reads.
  int width;              // Taps to an output pixel; unneeded ones weigh 0.
  int32_t *first;         // [count], counted from `start`.
  float *weights;         // [count][width]
} Taps;

const char *find_taps(Call *, const Axis *, Filter, Taps *);
