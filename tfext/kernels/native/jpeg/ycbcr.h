// Converts YCbCr to RGB exactly as libjpeg does, 32 pixels at a time.
#pragma once

#include <immintrin.h>

#include "decoder.h"

typedef int16_t Words __attribute__((vector_size(32), aligned(1), may_alias));

// One component of 32 neighbouring pixels.
typedef struct {
  Words even, odd;
} Samples;

AVX2_BMI INLINE Samples load_samples(const uint8_t *bytes, int16_t centre) {
  Words both = *(const Words *)bytes;
  return (Samples){(both & 255) - centre, (Words)_mm256_srli_epi16((__m256i)both, 8) - centre};
}

// Multiplies by `factor` / 32768, and rounds.
AVX2_BMI INLINE Words multiply_fixed(Words values, int16_t factor) {
  return (Words)_mm256_mulhrs_epi16((__m256i)values, _mm256_set1_epi16(factor));
}

// Cb and Cr are centred on 0. The factors are 1.402, -0.34414, -0.71414 and 1.772, less whole
// parts.
AVX2_BMI INLINE void to_rgb(Words y, Words cb, Words cr, __m256i rgb[3]) {
  const __m256i factors = _mm256_set1_epi32(18734 << 16 | (uint16_t)-22554);
  const __m256i half = _mm256_set1_epi32(1 << 15);
  __m256i low = _mm256_madd_epi16(_mm256_unpacklo_epi16((__m256i)cb, (__m256i)cr), factors);
  __m256i high = _mm256_madd_epi16(_mm256_unpackhi_epi16((__m256i)cb, (__m256i)cr), factors);
  __m256i green = _mm256_packs_epi32(_mm256_srai_epi32(_mm256_add_epi32(low, half), 16),
                                     _mm256_srai_epi32(_mm256_add_epi32(high, half), 16));
  rgb[0] = (__m256i)(y + cr + multiply_fixed(cr, 13173));
  rgb[1] = (__m256i)(y - cr + (Words)green);
  rgb[2] = (__m256i)(y + cb + multiply_fixed(cb, 25297));
}

// Writes 96 bytes.
AVX2_BMI INLINE void store_rgb(Samples y, Samples cb, Samples cr, uint8_t *out) {
  // Byte i of 16 pixels is channel i % 3. So one shuffle can put a channel's bytes where all three
  // vectors want them, which then only choose among the channels.
#define FROM(pixel) ((pixel) / 2 + (pixel) % 2 * 8)
#define PIXEL_AT(i, channel) FROM(((i) + 16 * (((channel) + 18 - (i)) % 3)) / 3)
#define FOUR(f, i, x) f(i, x), f(i + 1, x), f(i + 2, x), f(i + 3, x)
#define SIXTEEN(f, x) {FOUR(f, 0, x), FOUR(f, 4, x), FOUR(f, 8, x), FOUR(f, 12, x)}
#define THREE(f) {SIXTEEN(f, 0), SIXTEEN(f, 1), SIXTEEN(f, 2)}
#define IS_THIRD(i, rest) -((i) % 3 == (rest))
  static const int8_t orders[3][16] = THREE(PIXEL_AT);
  static const int8_t thirds[3][16] = THREE(IS_THIRD);
#define TWICE(bytes) _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)(bytes)))
  __m256i even[3], odd[3], channels[3];
  to_rgb(y.even, cb.even, cr.even, even);
  to_rgb(y.odd, cb.odd, cr.odd, odd);
  UNROLLED for (int c = 0; c < 3; c++)
    channels[c] = _mm256_shuffle_epi8(_mm256_packus_epi16(even[c], odd[c]), TWICE(orders[c]));
  UNROLLED for (int part = 0; part < 3; part++) {
    __m256i bytes = {0};
    UNROLLED for (int c = 0; c < 3; c++)
      bytes |= channels[c] & TWICE(thirds[(c + 3 - part) % 3]);
    _mm256_storeu2_m128i((__m128i *)(out + 48) + part, (__m128i *)out + part, bytes);
  }
}
