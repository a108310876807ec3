// For `precise=False`, this resizes Y, Cb and Cr as they are, in 16 bits, and converts only the
// result to RGB. Each plane is blended down its rows and transposed, twice. In between, its bytes
// are signed.
#include "decoder.h"

#ifdef OWN_DECODER
#include <math.h>

#include "../avx2.h"
#include "ycbcr.h"

enum { MAX_TAPS = 32, ONE = 1 << 14 };

// Taps in 16384ths. Row `i` of the result is made of `width` rows from `first[i]` on.
typedef struct {
  int count, width, start, end;
  int32_t *first;  // Counted from `start`.
  int16_t *weights;
} FixedTaps;

AVX2_BMI static bool to_fixed_point(Call *call, const Taps *taps, FixedTaps *self) {
  int16_t *weights = call_buffer(call, taps->count * taps->width, sizeof(int16_t));
  *self = (FixedTaps){taps->count, taps->width, taps->start, taps->end, taps->first, weights};
  if (!weights || taps->width > MAX_TAPS) return false;
  for (int64_t i = 0, count = taps->count * taps->width; i < count; i++)
    weights[i] = (int32_t)rintf(taps->weights[i] * ONE);
  return true;
}

// Changes taps to those for a plane of half the image's `size`. The upsampling becomes part of the
// weights.
AVX2_BMI static bool halve(Call *call, int size, FixedTaps *self) {
  const FixedTaps whole = *self;
  self->start = MAX(whole.start - 1, 0) / 2;
  self->end = MIN(whole.end, size - 1) / 2 + 1;
  self->width = MIN(whole.width / 2 + 2, self->end - self->start);
  self->first = call_buffer(call, self->count, sizeof(int32_t));
  self->weights = call_scratch(call, self->count * self->width, sizeof(int16_t));
  if (!self->first || !self->weights) return false;
  for (int i = 0; i < whole.count; i++) {
    int pixel = whole.start + whole.first[i],
        first = MIN(MAX(pixel - 1, 0) / 2, self->end - self->width);
    int16_t *weights = self->weights + i * self->width;
    self->first[i] = first - self->start;
    for (int tap = 0; tap < whole.width; tap++, pixel++) {
      int weight = whole.weights[i * whole.width + tap];
      int other = CLAMP(pixel + 2 * (pixel & 1) - 1, 0, size - 1);
      weights[(pixel >> 1) - first] += weight - (weight >> 2);
      weights[(other >> 1) - first] += weight >> 2;
    }
  }
  return true;
}

AVX2_BMI INLINE void blend_row(const uint8_t *rows, int64_t stride, const int16_t *weights,
                               int count, char sign, int length, uint8_t *out) {
  const __m256i zero = {0};
  Words spread[MAX_TAPS];
  for (int tap = 0; tap < count; tap++) spread[tap] = (Words){0} + weights[tap];
  for (int x = 0; x < length; x += 32) {
    Words low = (Words){0} + 64, high = low;  // In 128ths of a pixel value.
    for (int tap = 0; tap < count; tap++) {
      __m256i bytes =
          _mm256_loadu_si256((const __m256i *)(rows + tap * stride + x)) ^ _mm256_set1_epi8(sign);
      low += (Words)_mm256_mulhrs_epi16(_mm256_unpacklo_epi8(zero, bytes), (__m256i)spread[tap]);
      high += (Words)_mm256_mulhrs_epi16(_mm256_unpackhi_epi8(zero, bytes), (__m256i)spread[tap]);
    }
    _mm256_storeu_si256((__m256i *)(out + x),
                        _mm256_packs_epi16((__m256i)(low >> 7), (__m256i)(high >> 7)));
  }
}

// `rows` starts at the first row that is read. `sign` is -128 for unsigned bytes, and else 0.
AVX2_BMI INLINE void blend_rows(const uint8_t *rows, int64_t stride, const FixedTaps *self,
                                char sign, int length, uint8_t *out, int64_t out_stride) {
  for (int i = 0; i < self->count; i++, out += out_stride) {
    const uint8_t *first = rows + self->first[i] * stride;
    const int16_t *weights = self->weights + i * self->width;
    switch (self->width) {
      case 2: blend_row(first, stride, weights, 2, sign, length, out); break;
      case 3: blend_row(first, stride, weights, 3, sign, length, out); break;
      case 4: blend_row(first, stride, weights, 4, sign, length, out); break;
      case 5: blend_row(first, stride, weights, 5, sign, length, out); break;
      default: blend_row(first, stride, weights, self->width, sign, length, out);
    }
  }
}

static int64_t round_up_to_tiles(int64_t length) { return (length + 31) & -32; }

AVX2_BMI INLINE Samples load_signed(const uint8_t *bytes, int16_t bias) {
  Words both = *(const Words *)bytes;
  return (Samples){((Words)_mm256_slli_epi16((__m256i)both, 8) >> 8) + bias, (both >> 8) + bias};
}

AVX2_BMI bool resize_planes(Call *call, const Scan *scan, const Plane *planes,
                            const RenderPlan *plan, Pixels *rgb) {
  int64_t height = round_up_to_tiles(plan->down.count),
          width = round_up_to_tiles(plan->across.count);
  int64_t widest = MAX(round_up_to_tiles(plan->across.end - plan->across.start + 2), width);
  uint8_t *resized = call_buffer(call, 3 * height, width),
          *out = call_buffer(call, 3 * height, width);
  uint8_t *blended = call_buffer(call, height, widest),
          *transposed = call_buffer(call, height, widest);
  FixedTaps down, across;
  if (!resized || !out || !blended || !transposed || !to_fixed_point(call, &plan->down, &down) ||
      !to_fixed_point(call, &plan->across, &across))
    return false;
  for (int c = 0; c < 3; c++) {
    if (c == 1 && chroma_shift_y(scan) && !halve(call, scan->height, &down)) return false;
    if (c == 1 && chroma_shift_x(scan) && !halve(call, scan->width, &across)) return false;
    int length = across.end - across.start;
    blend_rows(sample_at(&planes[c], down.start, across.start), planes[c].stride, &down, -128,
               length, blended, round_up_to_tiles(length));
    try_transpose_tiles(blended, round_up_to_tiles(length), height, length, transposed, height);
    blend_rows(transposed, height, &across, 0, height, blended, height);
    try_transpose_tiles(blended, height, width, height, resized + c * height * width, width);
  }
  for (int64_t i = 0, area = height * width; i < plan->down.count * width; i += 32)
    store_rgb(load_signed(resized + i, 128), load_signed(resized + area + i, 0),
              load_signed(resized + 2 * area + i, 0), out + 3 * i);
  *rgb = (Pixels){out, plan->down.count, plan->across.count, 3, 3 * width, TF_UINT8};
  return true;
}

#endif
