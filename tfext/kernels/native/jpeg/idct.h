// libjpeg's accurate integer IDCT. Its butterflies are multiplied out into pairs of constants.
#pragma once

#include <immintrin.h>

#include "decoder.h"

// Returns where a coefficient goes in a Block, which is laid out as a pass takes it. There is a
// vector for each two frequencies that are multiplied together, (0, 4), (2, 6), (1, 3) and (5, 7),
// with the columns in that order too.
static inline int idct_slot(int row_major) {
  static const int rank[8] = {0, 4, 2, 5, 1, 6, 3, 7};
  int row = rank[row_major / 8], column = rank[row_major % 8];
  return row / 2 * 16 + column * 2 + row % 2;
}

typedef struct {
  __m256i pairs[4];
} Block;

typedef int32_t Ints __attribute__((vector_size(32)));

AVX2_BMI INLINE Ints dot(__m256i pairs, int16_t first, int16_t second) {
  return (Ints)_mm256_madd_epi16(pairs,
                                 _mm256_set1_epi32((uint16_t)first | (uint32_t)second << 16));
}

// Eight transforms of eight points. Each of `out` holds two neighbouring points.
AVX2_BMI INLINE void idct_pass(const __m256i *in, int32_t bias, int shift, __m256i *out) {
  Ints sum = dot(in[0], 8192, 8192) + bias, difference = dot(in[0], 8192, -8192) + bias;
  Ints outer = dot(in[1], 10703, 4433), inner = dot(in[1], 4433, -10704);
  Ints even[4] = {sum + outer, difference + inner, difference - inner, sum - outer};
  Ints odd[4] = {
      dot(in[2], 11363, 9633) + dot(in[3], 6437, 2260),
      dot(in[2], 9633, -2259) + dot(in[3], -11362, -6436),
      dot(in[2], 6437, -11362) + dot(in[3], 2261, 9633),
      dot(in[2], 2260, -6436) + dot(in[3], 9633, -11363),
  };
  __m256i points[8];
  UNROLLED for (int i = 0; i < 4; i++) {
    points[i] = (__m256i)((even[i] + odd[i]) >> shift);
    points[7 - i] = (__m256i)((even[i] - odd[i]) >> shift);
  }
  UNROLLED for (int i = 0; i < 4; i++)
    out[i] = _mm256_packs_epi32(points[2 * i], points[2 * i + 1]);
}

AVX2_BMI INLINE void store_two_rows(__m128i rows, uint8_t *out, int64_t stride) {
  _mm_storel_epi64((__m128i *)out, rows);
  _mm_storeh_pi((__m64 *)(out + stride), (__m128)rows);
}

// Writes a block's 8x8 samples. It also ORs the values between the passes into `*magnitudes`.
AVX2_BMI INLINE void idct(const Block *block, const Block *quantisers, uint8_t *out, int64_t stride,
                          __m256i *magnitudes) {
  __m256i in[4], rows[4], columns[4];
  UNROLLED for (int i = 0; i < 4; i++)
    in[i] = _mm256_mullo_epi16(block->pairs[i], quantisers->pairs[i]);
  idct_pass(in, 1 << 10, 11, rows);
  UNROLLED for (int i = 0; i < 4; i++)
    *magnitudes |= _mm256_abs_epi16(rows[i]);

  __m256 upper[2] = {_mm256_shuffle_ps((__m256)rows[0], (__m256)rows[1], 0x88),
                     _mm256_shuffle_ps((__m256)rows[0], (__m256)rows[1], 0xDD)};
  __m256 lower[2] = {_mm256_shuffle_ps((__m256)rows[2], (__m256)rows[3], 0x88),
                     _mm256_shuffle_ps((__m256)rows[2], (__m256)rows[3], 0xDD)};
  UNROLLED for (int i = 0; i < 2; i++) {
    in[i] = (__m256i)_mm256_permute2f128_ps(upper[i], lower[i], 0x20);
    in[2 + i] = (__m256i)_mm256_permute2f128_ps(upper[i], lower[i], 0x31);
  }
  idct_pass(in, (1 << 17) + (128 << 18), 18, columns);

  const __m256i transposed = _mm256_broadcastsi128_si256(
      _mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15));
  __m256i left = _mm256_shuffle_epi8(_mm256_packus_epi16(columns[0], columns[1]), transposed);
  __m256i right = _mm256_shuffle_epi8(_mm256_packus_epi16(columns[2], columns[3]), transposed);
  __m256i first = _mm256_unpacklo_epi32(left, right), second = _mm256_unpackhi_epi32(left, right);
  store_two_rows(_mm256_castsi256_si128(first), out, stride);
  store_two_rows(_mm256_castsi256_si128(second), out + 2 * stride, stride);
  store_two_rows(_mm256_extracti128_si256(first, 1), out + 4 * stride, stride);
  store_two_rows(_mm256_extracti128_si256(second, 1), out + 6 * stride, stride);
}

// No real image comes near 2^14 between the passes. Beyond it libjpeg's 16-bit sums wrap around,
// each of its versions in its own way, so such a file is left to it.
AVX2_BMI INLINE bool is_extreme(__m256i magnitudes) {
  return !_mm256_testz_si256(magnitudes, _mm256_set1_epi16(-(1 << 14)));
}
