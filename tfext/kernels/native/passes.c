// Both passes blend whole rows, which vectorises well, so the horizontal one works on transposed
// strips. In between, bytes are signed, and sums are in 128ths of a pixel value.
#include "passes.h"

#include <math.h>
#include <string.h>

#include "avx2.h"

enum { STRIP = 32, ONE = 1 << 14 };

// Pixel values less 128. It has room for whole strips, and for BLENDED_AT_ONCE bytes after any row.
typedef struct {
  int8_t *data;
  int64_t height, length, stride;
} SignedImage;

static int64_t round_up_to_strips(int64_t count) { return (count + STRIP - 1) & -STRIP; }

static bool allocate_signed(Call *call, int64_t height, int64_t length, SignedImage *self) {
  *self = (SignedImage){NULL, height, length, round_up_to_strips(length)};
  return (self->data =
              call_buffer(call, round_up_to_strips(height) * self->stride + BLENDED_AT_ONCE, 1));
}

// Converts the weights to fixed point, so that each pixel's add up to exactly ONE.
VECTORISED static int16_t *to_fixed_point(Call *call, const Taps *taps) {
  int16_t *weights = call_buffer(call, taps->count * taps->width, sizeof(int16_t));
  for (int64_t i = 0; weights && i < taps->count * taps->width;) {
    float sum = 0;
    for (int32_t tap = 0, before = 0; tap < taps->width; tap++, i++) {
      int32_t now = rintf((sum += taps->weights[i]) * ONE);
      weights[i] = now - before;
      before = now;
    }
  }
  return weights;
}

// Makes each output row the weighted sum of the input rows that its taps name.
static void blend(const int8_t *rows, int64_t stride, const Taps *taps, const int16_t *weights,
                  int64_t length, int8_t *out, int64_t out_stride) {
  for (int64_t i = 0; i < taps->count; i++, weights += taps->width, out += out_stride) {
    const int8_t *first = rows + taps->first[i] * stride;
    if (try_blend_signed_rows(first, stride, weights, taps->width, length, out)) continue;
    for (int64_t x = 0; x < length; x++) {
      int16_t sum = 64;
      for (int tap = 0; tap < taps->width; tap++)
        sum += (first[tap * stride + x] * weights[tap] + 64) >> 7;
      out[x] = CLAMP(sum >> 7, -128, 127);
    }
  }
}

static void transpose(const int8_t *in, int64_t stride, int64_t height, int64_t width, int8_t *out,
                      int64_t out_stride) {
  if (try_transpose_tiles((const uint8_t *)in, stride, height, width, (uint8_t *)out, out_stride))
    return;
  for (int64_t y = 0; y < height; y++)
    for (int64_t x = 0; x < width; x++) out[x * out_stride + y] = in[y * stride + x];
}

static bool pass_down(Call *call, const Taps *taps, SignedImage *image) {
  const SignedImage in = *image;
  const int16_t *weights = to_fixed_point(call, taps);
  if (!weights || !allocate_signed(call, taps->count, in.length, image)) return false;
  blend(in.data, in.stride, taps, weights, in.length, image->data, image->stride);
  return true;
}

VECTORISED static void flip_signs(const uint8_t *in, int64_t length, uint8_t *out) {
#pragma GCC ivdep
  for (int64_t i = 0; i < length; i++) out[i] = in[i] ^ 128;
}

// Copies the rows of `part` from `top` on, as far as they fit.
static void copy_signed(const Pixels *part, int64_t top, const SignedImage *image) {
  for (int64_t y = 0; y < MIN(image->height, part->height - top); y++)
    flip_signs(part->data + (top + y) * part->stride, image->length,
               (uint8_t *)image->data + y * image->stride);
}

// Resizes along x. If `part` is given, the pixels come from there, and `image` is a single strip
// that is refilled from it and so stays in the cache.
static bool pass_across(Call *call, const Taps *taps, int64_t channels, const Pixels *part,
                        SignedImage *image) {
  const SignedImage in = *image;
  const int16_t *weights = to_fixed_point(call, taps);
  SignedImage transposed, blended;
  if (!weights ||
      !allocate_signed(call, part ? part->height : in.height, taps->count * channels, image) ||
      !allocate_signed(call, in.length, STRIP, &transposed) ||
      !allocate_signed(call, image->length, STRIP, &blended))
    return false;
  int64_t pixel = channels * STRIP;
  for (int64_t y = 0; y < image->height; y += STRIP) {
    if (part) copy_signed(part, y, &in);
    transpose(in.data + (part ? 0 : y * in.stride), in.stride, STRIP, in.length, transposed.data,
              STRIP);
    blend(transposed.data, pixel, taps, weights, pixel, blended.data, pixel);
    transpose(blended.data, STRIP, image->length, STRIP, image->data + y * image->stride,
              image->stride);
  }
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
  SignedImage image;
  bool down_first = goes_down_first(&plan->view);
  if (!allocate_signed(call, down_first ? part->height : STRIP, part->width * part->channels,
                       &image))
    return false;
  if (down_first) copy_signed(part, 0, &image);
  if ((down_first && !pass_down(call, &plan->down, &image)) ||
      !pass_across(call, &plan->across, part->channels, down_first ? NULL : part, &image) ||
      (!down_first && !pass_down(call, &plan->down, &image)))
    return false;
  uint8_t *pixels = (uint8_t *)image.data;
  flip_signs(pixels, image.height * image.stride, pixels);
  *part =
      (Pixels){pixels, image.height, plan->across.count, part->channels, image.stride, TF_UINT8};
  return true;
}
