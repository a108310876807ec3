#include "avx2.h"

#ifdef X86_VARIANTS
#include <immintrin.h>

#define AVX2 __attribute__((target("avx2")))

// Of each four pixels and each tap: a vector for the pixels 0 and 2, and one for 1 and 3.
const float *spread_rgb_weights(Call *call, const Taps *taps) {
  if (!__builtin_cpu_supports("avx2")) return NULL;
  char *room = call_buffer(call, taps->count * taps->width + 2, 4 * sizeof(float));
  if (!room) return NULL;
  __m128 *spread = (__m128 *)(room + -(uintptr_t)room % 32), *next = spread;
  for (int64_t i = 0; i + 4 <= taps->count; i += 4)
    for (int tap = 0; tap < taps->width; tap++)
      for (int k = 0; k < 4; k++)
        *next++ = _mm_set1_ps(taps->weights[(i + k / 2 + k % 2 * 2) * taps->width + tap]);
  return (const float *)spread;
}

AVX2 INLINE int64_t blend_fours(const float *row, const Taps *taps, int width, const __m256 *weights,
                                uint8_t *out) {
  const __m128i without_fourths = _mm_setr_epi8(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, 0, 0, 0, 0);
  const int32_t *first = taps->first;
  int64_t i = 0;
  for (int64_t count = taps->count; i + 6 <= count; i += 4) {  // Each store spills by four bytes.
    const float *a = row + 3 * (int64_t)first[i], *b = row + 3 * (int64_t)first[i + 1];
    const float *c = row + 3 * (int64_t)first[i + 2], *d = row + 3 * (int64_t)first[i + 3];
    __m256 even = _mm256_loadu2_m128(c, a) * weights[0], odd = _mm256_loadu2_m128(d, b) * weights[1];
    for (int tap = 1; tap < width; tap++) {
      even += _mm256_loadu2_m128(c + 3 * tap, a + 3 * tap) * weights[2 * tap];
      odd += _mm256_loadu2_m128(d + 3 * tap, b + 3 * tap) * weights[2 * tap + 1];
    }
    weights += 2 * width;
    __m256i words = _mm256_packs_epi32(_mm256_cvtps_epi32(even), _mm256_cvtps_epi32(odd));
    __m128i bytes = _mm_packus_epi16(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1));
    _mm_storeu_si128((__m128i *)(out + 3 * i), _mm_shuffle_epi8(bytes, without_fourths));
  }
  return i;
}

AVX2 int64_t blend_rgb(const float *row, const Taps *taps, const float *spread, uint8_t *out) {
  const __m256 *weights = (const __m256 *)spread;
  switch (taps->width) {
    case 2: return blend_fours(row, taps, 2, weights, out);
    case 3: return blend_fours(row, taps, 3, weights, out);
    case 4: return blend_fours(row, taps, 4, weights, out);
    default: return blend_fours(row, taps, taps->width, weights, out);
  }
}

AVX2 INLINE __m256 widened(const uint8_t *bytes) {
  return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)bytes)));
}

AVX2 INLINE void blend_eights(const uint8_t *rows, int64_t stride, const float *weights, int count,
                              bool add, int64_t length, float *out) {
  __m256 spread[4];
  for (int row = 0; row < count; row++) spread[row] = _mm256_set1_ps(weights[row]);
  for (int64_t i = 0; i < length; i += 8) {
    __m256 sum = spread[0] * widened(rows + i);
    for (int row = 1; row < count; row++) sum += spread[row] * widened(rows + row * stride + i);
    if (add) sum += _mm256_loadu_ps(out + i);
    _mm256_storeu_ps(out + i, sum);
  }
}

AVX2 static void blend_row_groups(const uint8_t *rows, int64_t stride, const float *weights,
                                  int count, int64_t length, float *out) {
  int done = (count - 1) % 4 + 1;
  switch (done) {
    case 1: blend_eights(rows, stride, weights, 1, false, length, out); break;
    case 2: blend_eights(rows, stride, weights, 2, false, length, out); break;
    case 3: blend_eights(rows, stride, weights, 3, false, length, out); break;
    default: blend_eights(rows, stride, weights, 4, false, length, out);
  }
  for (; done < count; done += 4)
    blend_eights(rows + done * stride, stride, weights + done, 4, true, length, out);
}

int64_t blend_most_rows(const uint8_t *rows, int64_t stride, const float *weights, int count,
                        int64_t length, float *out) {
  if (!__builtin_cpu_supports("avx2")) return 0;
  blend_row_groups(rows, stride, weights, count, length & -8, out);
  return length & -8;
}

// Packing undoes the order that unpacking leaves, so no value has to cross the vector's halves.
AVX2 INLINE __m256i blend_words(__m256i base, __m256i value, __m256 factor) {
  __m256i zero = _mm256_setzero_si256(), change = _mm256_sub_epi16(value, base);
  __m256i sign = _mm256_cmpgt_epi16(zero, change);
  __m256 low = _mm256_cvtepi32_ps(_mm256_unpacklo_epi16(change, sign)) * factor;
  __m256 high = _mm256_cvtepi32_ps(_mm256_unpackhi_epi16(change, sign)) * factor;
  low += _mm256_cvtepi32_ps(_mm256_unpacklo_epi16(base, zero));
  high += _mm256_cvtepi32_ps(_mm256_unpackhi_epi16(base, zero));
  return _mm256_packs_epi32(_mm256_cvttps_epi32(low), _mm256_cvttps_epi32(high));
}

AVX2 static void blend_thirty_twos(const uint8_t *bases, const uint8_t *values, float factor,
                                   int64_t length, uint8_t *out) {
  const __m256i zero = _mm256_setzero_si256();
  const __m256 spread = _mm256_set1_ps(factor);
  for (int64_t i = 0; i < length; i += 32) {
    __m256i a = _mm256_loadu_si256((const __m256i *)(bases + i));
    __m256i b = _mm256_loadu_si256((const __m256i *)(values + i));
    __m256i low = blend_words(_mm256_unpacklo_epi8(a, zero), _mm256_unpacklo_epi8(b, zero), spread);
    __m256i high = blend_words(_mm256_unpackhi_epi8(a, zero), _mm256_unpackhi_epi8(b, zero), spread);
    _mm256_storeu_si256((__m256i *)(out + i), _mm256_packus_epi16(low, high));
  }
}

int64_t blend_most_levels(const uint8_t *bases, const uint8_t *values, float factor, int64_t length,
                          uint8_t *out) {
  if (!__builtin_cpu_supports("avx2")) return 0;
  blend_thirty_twos(bases, values, factor, length & -32, out);
  return length & -32;
}

#endif
