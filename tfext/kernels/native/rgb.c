#include "rgb.h"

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

#else

const float *spread_rgb_weights(Call *call, const Taps *taps) {
  (void)call, (void)taps;
  return NULL;
}

int64_t blend_rgb(const float *row, const Taps *taps, const float *spread, uint8_t *out) {
  (void)row, (void)taps, (void)spread, (void)out;
  return 0;
}

#endif
