// Positions are computed in float, step for step as tf.image.resize does, so that both take the
// same pixels even where a position falls on the border between two.
#include "taps.h"

#include <math.h>

// The window pixels `first` to `last` that make one resized pixel.
typedef struct {
  int64_t first, last;
  double centre, stretch;  // Only Pillow's filters need more than a float holds.
} Span;

INLINE float triangle(float x) { return MAX(1 - fabsf(x), 0); }

INLINE float keys_cubic(float x) {
  x = fabsf(x);
  if (x >= 2) return 0;
  return x >= 1 ? ((-0.5f * x + 2.5f) * x - 4) * x + 2 : (1.5f * x - 2.5f) * x * x + 1;
}

INLINE double sinc(double x) { return x ? sin(x * M_PI) / (x * M_PI) : 1; }

INLINE double pillows_weight(Filter filter, double x) {
  switch (filter) {
    case PILLOW_BOX: return x > -0.5 && x <= 0.5;
    case TORCHVISION_BILINEAR:
    case PILLOW_BILINEAR: return triangle(x);
    case PILLOW_HAMMING: return fabs(x) < 1 ? sinc(x) * (0.54 + 0.46 * cos(x * M_PI)) : 0;
    case TORCHVISION_BICUBIC:
    case PILLOW_BICUBIC: return keys_cubic(x);
    default: return fabs(x) < 3 ? sinc(x) * sinc(x / 3) : 0;
  }
}

INLINE Span pillows_span(Filter filter, int64_t pixel, int64_t in, int64_t out) {
  static const double radii[] = {0.5, 1, 1, 2, 3, 1, 2, 3};
  double scale = in / (double)out, centre = (pixel + 0.5) * scale, stretch = MAX(scale, 1);
  double reach = radii[filter - PILLOW_BOX] * stretch;
  return (Span){centre - reach + 0.5, (int64_t)(centre + reach + 0.5) - 1, centre, stretch};
}

INLINE Span span_around(float centre, float radius, float stretch) {
  float reach = radius * stretch;
  return (Span){floorf(centre - reach) + 1, ceilf(centre + reach) - 1, centre, stretch};
}

INLINE Span unclipped_span(Filter filter, int64_t pixel, int64_t in, int64_t out) {
  if (filter > PILLOW_NEAREST) return pillows_span(filter, pixel, in, out);
  bool aligned = (filter == NEAREST_ALIGNED || filter == BILINEAR_ALIGNED) && out > 1;
  float scale = aligned ? (in - 1) / (float)(out - 1) : in / (float)out;
  float middle = (pixel + 0.5f) * scale;
  switch (filter) {
    case NEAREST:
    case NEAREST_ALIGNED: {
      // Resizing nothing must be exact on axes longer than a float can count.
      int64_t nearest = in == out           ? pixel
                        : filter == NEAREST ? (int64_t)floorf(middle)
                                            : (int64_t)roundf(pixel * scale);
      return (Span){nearest, nearest, nearest, 1};
    }
    case BILINEAR: return span_around(middle - 0.5f, 1, 1);
    case BILINEAR_ALIGNED: return span_around(pixel * scale, 1, 1);
    case BICUBIC:  // TensorFlow looks these weights up in steps of 1/1024.
      return span_around(rintf((middle - 0.5f) * 1024) / 1024, 2, 1);
    case AREA:
      return (Span){floorf(pixel * scale), ceilf((pixel + 1) * scale) - 1, pixel * scale, scale};
    default:
      scale = 1 / (out / (float)in);
      return span_around((pixel + 0.5f) * scale - 0.5f, filter == BICUBIC_ANTIALIASED ? 2 : 1,
                         MAX(scale, 1));
  }
}

INLINE Span span_of(const Axis *axis, Filter filter, int64_t pixel) {
  Span span = unclipped_span(filter, pixel, axis->window_size, axis->scaled);
  span.first = CLAMP(span.first, 0, axis->window_size - 1);
  span.last = CLAMP(span.last, span.first, axis->window_size - 1);
  return span;
}

INLINE float weight_of(Filter filter, Span span, int64_t pixel) {
  if (span.first == span.last) return 1;
  if (filter > PILLOW_NEAREST)
    return pillows_weight(filter, (pixel - span.centre + 0.5) * (1 / span.stretch));
  float centre = span.centre, stretch = span.stretch;
  if (filter == AREA) return MIN(pixel + 1, centre + stretch) - MAX(pixel, centre);
  float distance = (pixel - centre) / stretch;
  bool cubic = filter == BICUBIC || filter == BICUBIC_ANTIALIASED;
  return cubic ? keys_cubic(distance) : triangle(distance);
}

// Converts a pixel's index in the flipped window to its index in the stored image.
INLINE int64_t stored_position(const Axis *axis, int64_t pixel) {
  pixel = axis->window_start + (axis->flip_before ? axis->window_size - 1 - pixel : pixel);
  return axis->source_reversed ? axis->source_size - 1 - pixel : pixel;
}

INLINE int64_t first_stored(const Axis *axis, Span span) {
  return MIN(stored_position(axis, span.first), stored_position(axis, span.last));
}

// Converts a pixel's index in the resized window to its index among the taps.
INLINE int64_t tap_index(const Axis *axis, int64_t pixel) {
  return axis->flip_after ? axis->high - 1 - pixel : pixel - axis->low;
}

// Widens the range of source pixels that the taps read.
INLINE void include_pixels(Taps *taps, int64_t first, int64_t width) {
  taps->start = MIN(taps->start, first);
  taps->end = MAX(taps->end, first + width);
  taps->width = MAX(taps->width, width);
}

INLINE const char *check_range(const Axis *axis, const Taps *taps) {
  REQUIRE(taps->start >= 0 && taps->end <= axis->source_size, "the view lies outside the image");
  return NULL;
}

// Finds the taps of a filter that takes the nearest pixel. It also serves an image that is not
// resized, whose side may be vast, so it allocates nothing.
INLINE const char *pick_nearest(const Axis *axis, Filter filter, Taps *taps) {
  // Pillow adds up its steps, and that rounding decides each tie.
  bool is_pillows = filter == PILLOW_NEAREST;
  double step = axis->window_size / (double)axis->scaled, position = step / 2;
  for (int64_t pixel = 0; is_pillows && pixel < axis->low; pixel++) position += step;
  for (int64_t pixel = axis->low; pixel < axis->high; pixel++, position += step) {
    int64_t nearest = is_pillows ? (int64_t)MIN(position, axis->window_size - 1)
                                 : span_of(axis, filter, pixel).first;
    int64_t stored = stored_position(axis, nearest);
    include_pixels(taps, stored, 1);
    taps->first[tap_index(axis, pixel)] = stored;
  }
  TRY(check_range(axis, taps));
  for (int64_t i = 0; i < taps->count; i++) taps->first[i] -= taps->start;
  return NULL;
}

// Finds the taps of a filter that mixes pixels.
INLINE const char *weigh_spans(Call *call, const Axis *axis, Filter filter, Taps *taps) {
  Span *spans = call_buffer(call, taps->count, sizeof(Span));
  REQUIRE(spans, OUT_OF_MEMORY);
  for (int64_t pixel = axis->low; pixel < axis->high; pixel++) {
    Span span = spans[tap_index(axis, pixel)] = span_of(axis, filter, pixel);
    include_pixels(taps, first_stored(axis, span), span.last - span.first + 1);
  }
  TRY(check_range(axis, taps));

  taps->stretch = spans[0].stretch;
  taps->weights = call_scratch(call, taps->count * taps->width, sizeof(float));
  REQUIRE(taps->weights, OUT_OF_MEMORY);
  for (int64_t i = 0; i < taps->count; i++) {
    int64_t first = MIN(first_stored(axis, spans[i]), taps->end - taps->width);
    float *weights = taps->weights + i * taps->width, total = 0;
    for (int64_t pixel = spans[i].first; pixel <= spans[i].last; pixel++)
      total += weights[stored_position(axis, pixel) - first] = weight_of(filter, spans[i], pixel);
    for (int tap = 0; tap < taps->width; tap++) weights[tap] /= total;
    taps->first[i] = first - taps->start;
  }
  return NULL;
}

VECTORISED const char *find_taps(Call *call, const Axis *axis, Filter filter, Taps *taps) {
  *taps = (Taps){.before = axis->size, .width = 1};
  if (axis->high <= axis->low) return NULL;
  REQUIRE(axis->window_size > 0, "the image is empty");
  REQUIRE(axis->low >= MAX(axis->corner, 0) &&
              axis->high <= MIN(axis->corner + axis->size, axis->scaled),
          "the view shows pixels that it does not have");
  taps->count = axis->high - axis->low;
  taps->before =
      axis->flip_after ? axis->corner + axis->size - axis->high : axis->low - axis->corner;
  taps->start = INT64_MAX;
  taps->first = call_buffer(call, taps->count, sizeof(int32_t));
  REQUIRE(taps->first, OUT_OF_MEMORY);
  if (!mixes_pixels(filter)) return pick_nearest(axis, filter, taps);
  switch (filter) {  // The common ones pass constants, so that each gets a fast loop.
    case BILINEAR: return weigh_spans(call, axis, BILINEAR, taps);
    case BILINEAR_ANTIALIASED: return weigh_spans(call, axis, BILINEAR_ANTIALIASED, taps);
    case BICUBIC: return weigh_spans(call, axis, BICUBIC, taps);
    case BICUBIC_ANTIALIASED: return weigh_spans(call, axis, BICUBIC_ANTIALIASED, taps);
    default: return weigh_spans(call, axis, filter, taps);
  }
}
