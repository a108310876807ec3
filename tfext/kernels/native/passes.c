// Both passes blend whole rows, so the one across works on transposed strips. Bytes are signed in
// between, and sums are in 128ths of a level.
#include "passes.h"

#include <math.h>
#include <string.h>

#include "avx2.h"

enum { STRIP = 32, ONE = 1 << 14 };

// With room for whole strips, and for BLENDED_AT_ONCE bytes beyond any row.
typedef struct {
  int8_t *data;
  int64_t height, length, stride;
} Sheet;

static int64_t in_strips(int64_t count) { return (count + STRIP - 1) & -STRIP; }

static bool make_sheet(Call *call, int64_t height, int64_t length, Sheet *self) {
  *self = (Sheet){NULL, height, length, in_strips(length)};
  return (self->data = call_buffer(call, in_strips(height) * self->stride + BLENDED_AT_ONCE, 1));
}

// Each pixel's weights add up to ONE exactly.
VECTORISED static int16_t *in_integers(Call *call, const Taps *taps) {
  int16_t *weights = call_buffer(call, taps->count * taps->width, sizeof(int16_t));
  for (int64_t i = 0; weights && i < taps->count * taps->width;) {
    float sum = 0;
    for (int32_t tap = 0, before = 0; tap < taps->width; tap++, i++) {
      int32_t now = rintf((sum += taps->weights[i]) * ONE);
      weights[i] = now - before, before = now;
    }
  }
  return weights;
}

static void blend(const int8_t *rows, int64_t stride, const Taps *taps, const int16_t *weights,
                  int64_t length, int8_t *out, int64_t out_stride) {
  for (int64_t i = 0; i < taps->count; i++, weights += taps->width, out += out_stride) {
    const int8_t *first = rows + taps->first[i] * stride;
    if (blended_signed_rows(first, stride, weights, taps->width, length, out)) continue;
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
  if (transposed_tiles((const uint8_t *)in, stride, height, width, (uint8_t *)out, out_stride))
    return;
  for (int64_t y = 0; y < height; y++)
    for (int64_t x = 0; x < width; x++) out[x * out_stride + y] = in[y * stride + x];
}

static bool pass_down(Call *call, const Taps *taps, Sheet *sheet) {
  const Sheet in = *sheet;
  const int16_t *weights = in_integers(call, taps);
  if (!weights || !make_sheet(call, taps->count, in.length, sheet)) return false;
  blend(in.data, in.stride, taps, weights, in.length, sheet->data, sheet->stride);
  return true;
}

VECTORISED static void flip_signs(const uint8_t *in, int64_t length, uint8_t *out) {
#pragma GCC ivdep
  for (int64_t i = 0; i < length; i++) out[i] = in[i] ^ 128;
}

static void fill_sheet(const Pixels *part, int64_t top, const Sheet *sheet) {
  for (int64_t y = 0; y < MIN(sheet->height, part->height - top); y++)
    flip_signs(part->data + (top + y) * part->stride, sheet->length,
               (uint8_t *)sheet->data + y * sheet->stride);
}

// With `part`, `sheet` is one strip, which is filled from it in turn and so stays in the cache.
static bool pass_across(Call *call, const Taps *taps, int64_t channels, const Pixels *part,
                        Sheet *sheet) {
  const Sheet in = *sheet;
  const int16_t *weights = in_integers(call, taps);
  Sheet turned, blended;
  if (!weights ||
      !make_sheet(call, part ? part->height : in.height, taps->count * channels, sheet) ||
      !make_sheet(call, in.length, STRIP, &turned) ||
      !make_sheet(call, sheet->length, STRIP, &blended))
    return false;
  int64_t pixel = channels * STRIP;
  for (int64_t y = 0; y < sheet->height; y += STRIP) {
    if (part) fill_sheet(part, y, &in);
    transpose(in.data + (part ? 0 : y * in.stride), in.stride, STRIP, in.length, turned.data,
              STRIP);
    blend(turned.data, pixel, taps, weights, pixel, blended.data, pixel);
    transpose(blended.data, STRIP, sheet->length, STRIP, sheet->data + y * sheet->stride,
              sheet->stride);
  }
  return true;
}

// Pillow does from version 13 on, where the upright picture loses far more rows than columns.
static bool goes_down_first(const View *view) {
  int64_t rows = (int64_t)view->window_size[0] - view->scaled[0];
  int64_t columns = (int64_t)view->window_size[1] - view->scaled[1];
  bool upright = view->filter <= PILLOW_LANCZOS && rows > MAX(2 * columns, 0);
  return upright != (view->orientation > 4);
}

bool resize_in_passes(Call *call, const Plan *plan, Pixels *part) {
  Sheet sheet;
  bool down_first = goes_down_first(&plan->view);
  if (!make_sheet(call, down_first ? part->height : STRIP, part->width * part->channels, &sheet))
    return false;
  if (down_first) fill_sheet(part, 0, &sheet);
  if ((down_first && !pass_down(call, &plan->down, &sheet)) ||
      !pass_across(call, &plan->across, part->channels, down_first ? NULL : part, &sheet) ||
      (!down_first && !pass_down(call, &plan->down, &sheet)))
    return false;
  uint8_t *pixels = (uint8_t *)sheet.data;
  flip_signs(pixels, sheet.height * sheet.stride, pixels);
  *part =
      (Pixels){pixels, sheet.height, plan->across.count, part->channels, sheet.stride, TF_UINT8};
  return true;
}
