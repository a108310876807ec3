// libjpeg's accurate integer IDCT, and its reduced forms, which make 4x4, 2x2 or 1x1 samples of a
// block. Their butterflies are multiplied out into pairs of constants.
#pragma once

#include <immintrin.h>
#include <stdlib.h>
#include <string.h>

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

// Unsigned, because the sums of a damaged file may wrap around.
typedef uint32_t Sums __attribute__((vector_size(32)));

AVX2_BMI INLINE Sums dot(__m256i pairs, int16_t first, int16_t second) {
  return (Sums)_mm256_madd_epi16(pairs,
                                 _mm256_set1_epi32((uint16_t)first | (uint32_t)second << 16));
}

// Eight transforms, each of eight frequencies to `size` points, which are divided by 2^shift and
// rounded, and get `offset` added. Each of `out` holds two neighbouring points, or else zeros.
AVX2_BMI INLINE void idct_pass(const __m256i *in, int size, int shift, int offset, __m256i *out) {
  shift += size == 8 ? 0 : size == 4 ? 1 : 2;  // The constants below are larger by so many bits.
  const uint32_t bias = (1 << (shift - 1)) + (offset << shift);
  // What the even and the odd frequencies add to the first half of the points.
  Sums even[4], odd[4];
  if (size == 8) {
    Sums sum = dot(in[0], 8192, 8192) + bias, difference = dot(in[0], 8192, -8192) + bias;
    Sums outer = dot(in[1], 10703, 4433), inner = dot(in[1], 4433, -10704);
    even[0] = sum + outer;
    even[1] = difference + inner;
    even[2] = difference - inner;
    even[3] = sum - outer;
    odd[0] = dot(in[2], 11363, 9633) + dot(in[3], 6437, 2260);
    odd[1] = dot(in[2], 9633, -2259) + dot(in[3], -11362, -6436);
    odd[2] = dot(in[2], 6437, -11362) + dot(in[3], 2261, 9633);
    odd[3] = dot(in[2], 2260, -6436) + dot(in[3], 9633, -11363);
  } else if (size == 4) {
    Sums mean = dot(in[0], 16384, 0) + bias, outer = dot(in[1], 15137, -6270);
    even[0] = mean + outer;
    even[1] = mean - outer;
    odd[0] = dot(in[2], 20995, 7373) + dot(in[3], -4926, -4176);
    odd[1] = dot(in[2], 8697, -17799) + dot(in[3], 11893, -1730);
  } else {
    even[0] = 2 * dot(in[0], 16384, 0) + bias;
    odd[0] = dot(in[2], 29692, -10426) + dot(in[3], 6967, -5906);
  }
  __m256i points[8] = {0};
  UNROLLED for (int i = 0; i < size / 2; i++) {
    points[i] = _mm256_srai_epi32((__m256i)(even[i] + odd[i]), shift);
    points[size - 1 - i] = _mm256_srai_epi32((__m256i)(even[i] - odd[i]), shift);
  }
  UNROLLED for (int i = 0; i < 4; i++)
    out[i] = 2 * i < size ? _mm256_packs_epi32(points[2 * i], points[2 * i + 1]) : (__m256i){0};
}

AVX2_BMI INLINE void store_two_rows(__m128i rows, uint8_t *out, int64_t stride) {
  _mm_storel_epi64((__m128i *)out, rows);
  _mm_storeh_pi((__m64 *)(out + stride), (__m128)rows);
}

// Writes a block's samples, in a square whose `size` is the constant 8, 4 or 2. It also ORs the
// values between the passes into `*magnitudes`.
AVX2_BMI INLINE void idct(const Block *block, const Block *quantisers, const int size, uint8_t *out,
                          int64_t stride, __m256i *magnitudes) {
  __m256i in[4], rows[4], columns[4];
  UNROLLED for (int i = 0; i < 4; i++)
    in[i] = _mm256_mullo_epi16(block->pairs[i], quantisers->pairs[i]);
  idct_pass(in, size, 11, 0, rows);
  UNROLLED for (int i = 0; i < size / 2; i++)
    *magnitudes |= _mm256_abs_epi16(rows[i]);

  __m256 upper[2] = {_mm256_shuffle_ps((__m256)rows[0], (__m256)rows[1], 0x88),
                     _mm256_shuffle_ps((__m256)rows[0], (__m256)rows[1], 0xDD)};
  __m256 lower[2] = {_mm256_shuffle_ps((__m256)rows[2], (__m256)rows[3], 0x88),
                     _mm256_shuffle_ps((__m256)rows[2], (__m256)rows[3], 0xDD)};
  UNROLLED for (int i = 0; i < 2; i++) {
    in[i] = (__m256i)_mm256_permute2f128_ps(upper[i], lower[i], 0x20);
    in[2 + i] = (__m256i)_mm256_permute2f128_ps(upper[i], lower[i], 0x31);
  }
  idct_pass(in, size, 18, 128, columns);

  const __m256i transposed = _mm256_broadcastsi128_si256(
      _mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15));
  __m256i left = _mm256_shuffle_epi8(_mm256_packus_epi16(columns[0], columns[1]), transposed);
  if (size < 8) {  // `left` starts with four rows of four bytes.
    UNROLLED for (int y = 0; y < size; y++) {
      uint32_t row = ((Sums)left)[y];
      memcpy(out + y * stride, &row, size);
    }
    return;
  }
  __m256i right = _mm256_shuffle_epi8(_mm256_packus_epi16(columns[2], columns[3]), transposed);
  __m256i first = _mm256_unpacklo_epi32(left, right), second = _mm256_unpackhi_epi32(left, right);
  store_two_rows(_mm256_castsi256_si128(first), out, stride);
  store_two_rows(_mm256_castsi256_si128(second), out + 2 * stride, stride);
  store_two_rows(_mm256_extracti128_si256(first, 1), out + 4 * stride, stride);
  store_two_rows(_mm256_extracti128_si256(second, 1), out + 6 * stride, stride);
}

// Returns the one sample of a block that is reduced to 1x1.
AVX2_BMI INLINE uint8_t mean_of(const Block *block, const Block *quantisers, __m256i *magnitudes) {
  int mean = (*(const int16_t *)block * *(const int16_t *)quantisers + 4) >> 3;
  if (UNLIKELY(abs(mean) >= 512)) *magnitudes = _mm256_set1_epi16(-1);  // libjpeg wraps around.
  return CLAMP(mean + 128, 0, 255);
}

// No real image comes near 2^14 between the passes. Beyond it libjpeg's 16-bit sums wrap around,
// each of its versions in its own way, so such a file is left to it.
AVX2_BMI INLINE bool is_extreme(__m256i magnitudes) {
  return !_mm256_testz_si256(magnitudes, _mm256_set1_epi16(-(1 << 14)));
}
