// Both passes blend whole rows, which vectorises well. So the horizontal one takes a strip of rows
// at a time, and transposes it before and after.
//
// With few taps, each product is rounded to 128ths of a pixel value, so that sums fit in 16 bits.
// Those roundings would add up on an axis that shrinks a lot. There the weights are small, so they
// get extra bits, and the sums are exact.
#include "passes.h"

#include <math.h>
#include <string.h>

#include "avx2.h"

// Below this stretch a pixel has at most 97 taps, whose roundings stay under 0.4 pixel values.
enum { MIN_EXACT_STRETCH = 16, MAX_EXTRA_BITS = 8 };
_Static_assert(2 * 255LL << (WEIGHT_BITS + MAX_EXTRA_BITS) <= INT32_MAX,
               "an exact sum fits in 32 bits, even if the filter overshoots");

static int64_t round_up(int64_t count, int64_t step) { return (count + step - 1) / step * step; }

// Rounds the running sum of the weights, and not each weight, so that their errors cancel.
VECTORISED bool to_fixed_point(Call *call, const Taps *taps, FixedTaps *fixed) {
  int16_t *out = call_buffer(call, taps->count * taps->width, sizeof(int16_t));
  if (!out) return false;
  bool is_exact = taps->stretch >= MIN_EXACT_STRETCH;
  int extra_bits = is_exact ? MIN(ilogbf(taps->stretch) - 1, MAX_EXTRA_BITS) : 0;
  *fixed = (FixedTaps){taps->count, taps->start, taps->end, taps->width,
                       extra_bits,  taps->first, out};
  const int width = taps->width, one = 1 << (WEIGHT_BITS + extra_bits);
  const float *weights = taps->weights;
  for (int64_t left = taps->count; left; left--, weights += width, out += width) {
    int32_t before = 0;
    if (is_exact) {  // Over thousands of taps, a sum of floats drifts.
      double total = 0, sum = 0;
      for (int tap = 0; tap < width; tap++) total += weights[tap];
      for (int tap = 0; tap < width; tap++) {
        out[tap] = (int32_t)rint((sum += weights[tap]) * (one / total)) - before;
        before += out[tap];
      }
    } else {
      float sum = 0;
      for (int tap = 0; tap < width; tap++) {
        out[tap] = (int32_t)rintf((sum += weights[tap]) * one) - before;
        before += out[tap];
      }
    }
  }
  return true;
}

// Makes each output row the weighted sum of the input rows that its taps name.
static void blend(const FixedTaps *taps, const uint8_t *in, int64_t stride, int64_t length,
                  uint8_t *out, int64_t out_stride) {
  if (try_blend_fixed(taps, in, stride, length, out, out_stride)) return;
  enum { AT_ONCE = 96 };
  const int product_shift = taps->extra_bits ? 0 : 7;
  const int sum_shift = WEIGHT_BITS + taps->extra_bits - product_shift;
  for (int64_t i = 0; i < taps->count; i++) {
    for (int64_t start = 0; start < length; start += AT_ONCE) {
      int32_t sums[AT_ONCE] = {0}, count = MIN(length - start, AT_ONCE);
      for (int tap = 0; tap < taps->width; tap++) {
        const uint8_t *row = in + (taps->first[i] + tap) * stride + start;
        int16_t weight = taps->weights[i * taps->width + tap];
        for (int x = 0; x < count; x++)
          sums[x] += (row[x] * weight + (1 << product_shift) / 2) >> product_shift;
      }
      for (int x = 0; x < count; x++)
        out[i * out_stride + start + x] =
            CLAMP((sums[x] + (1 << sum_shift) / 2) >> sum_shift, 0, 255);
    }
  }
}

static void transpose(const uint8_t *in, int64_t stride, int64_t height, int64_t width,
                      uint8_t *out, int64_t out_stride) {
  if (try_transpose(in, stride, height, width, out, out_stride)) return;
  for (int64_t y = 0; y < height; y++)
    for (int64_t x = 0; x < width; x++) out[x * out_stride + y] = in[y * stride + x];
}

// Returns the taps of only `count` output pixels, from `start` on.
static FixedTaps slice_taps(FixedTaps taps, int64_t start, int64_t count) {
  taps.count = count;
  taps.first += start;
  taps.weights += start * taps.width;
  return taps;
}

// Resizes along x. If `down` is given, each strip is first made by those taps. It is then still in
// the cache.
static bool pass_across(Call *call, const FixedTaps *down, const FixedTaps *across, Pixels *image) {
  const Pixels in = *image;
  int64_t height = down ? down->count : in.height;
  int64_t in_length = in.width * in.channels, in_stride = round_up(in_length, ROW_ALIGNMENT);
  int64_t length = across->count * in.channels, stride = round_up(length, ROW_ALIGNMENT);
  int64_t strip_rows = in.channels == 1 ? 3 * TILE_ROWS : TILE_ROWS;
  uint8_t *strip = call_buffer(call, strip_rows, in_stride);
  uint8_t *columns = call_buffer(call, strip_rows, in_length);
  uint8_t *blended = call_buffer(call, strip_rows, stride);
  uint8_t *out = call_buffer(call, round_up(height, TILE_ROWS), stride);
  if (!strip || !columns || !blended || !out) return false;

  for (int64_t top = 0; top < height; top += strip_rows) {
    // Unset rows fill the last strip up to whole tiles.
    int64_t real_rows = MIN(strip_rows, height - top), rows = round_up(real_rows, TILE_ROWS);
    const uint8_t *source = strip;
    int64_t source_stride = in_stride, pixel_bytes = in.channels * rows;
    if (down) {
      FixedTaps slice = slice_taps(*down, top, real_rows);
      blend(&slice, in.data, in.stride, in_length, strip, in_stride);
    } else if (real_rows < rows) {
      for (int64_t y = 0; y < real_rows; y++)
        memcpy(strip + y * in_stride, in.data + (top + y) * in.stride, in_length);
    } else {
      source = in.data + top * in.stride;
      source_stride = in.stride;
    }
    transpose(source, source_stride, rows, in_length, columns, rows);
    blend(across, columns, pixel_bytes, pixel_bytes, blended, pixel_bytes);
    transpose(blended, rows, stride, rows, out + top * stride, stride);
  }
  *image = (Pixels){out, height, across->count, in.channels, stride, TF_UINT8};
  return true;
}

bool resize_bytes(Call *call, const FixedTaps *down, const FixedTaps *across, bool down_first,
                  Pixels *image) {
  if (down_first) return pass_across(call, down, across, image);
  if (!pass_across(call, NULL, across, image)) return false;
  uint8_t *out = call_buffer(call, down->count, image->stride);
  if (!out) return false;
  blend(down, image->data, image->stride, image->stride, out, image->stride);
  image->data = out;
  image->height = down->count;
  return true;
}

// From version 13 on, Pillow starts with the upright y axis if the image loses far more rows than
// columns. This tells whether the first pass is along the stored y axis.
static bool goes_down_first(const View *view) {
  int64_t rows = (int64_t)view->window_size[0] - view->scaled[0];
  int64_t columns = (int64_t)view->window_size[1] - view->scaled[1];
  bool upright = view->filter <= PILLOW_LANCZOS && rows > MAX(2 * columns, 0);
  return upright != (view->orientation > 4);
}

bool resize_in_passes(Call *call, const RenderPlan *plan, Pixels *part) {
  FixedTaps down, across;
  return to_fixed_point(call, &plan->down, &down) && to_fixed_point(call, &plan->across, &across) &&
         resize_bytes(call, &down, &across, goes_down_first(&plan->view), part);
}
