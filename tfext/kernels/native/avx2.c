// The AVX2 loops that avx2.h describes.
#include "avx2.h"

#ifdef X86_VARIANTS
#include <immintrin.h>
#include <string.h>

#define AVX2 __attribute__((target("avx2")))

// Pixels go in fours, of which the last may overlap the one before.
INLINE int64_t start_of_four(int64_t i, const Taps *taps) { return MIN(i, taps->count - 4); }

// For each four pixels and each tap, there is a vector for the pixels 0 and 2, and one for 1 and 3.
const float *spread_rgb_weights(Call *call, const Taps *taps) {
  if (!__builtin_cpu_supports("avx2") || taps->count < 4) return NULL;
  char *buffer = call_buffer(call, (taps->count + 3) * taps->width + 2, 4 * sizeof(float));
  if (!buffer) return NULL;
  __m128 *spread = (__m128 *)(buffer + -(uintptr_t)buffer % 32), *next = spread;
  for (int64_t i = 0; i < taps->count; i += 4)
    for (int tap = 0; tap < taps->width; tap++)
      for (int k = 0; k < 4; k++)
        *next++ = _mm_set1_ps(
            taps->weights[(start_of_four(i, taps) + k / 2 + k % 2 * 2) * taps->width + tap]);
  return (const float *)spread;
}

// Returns four RGB pixels in the first 12 bytes.
AVX2 INLINE __m128i blend_four(const float *row, const int32_t *first, int width,
                               const __m256 *weights) {
  const __m128i without_fourths = _mm_setr_epi8(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, 0, 0, 0, 0);
  const float *a = row + 3 * (int64_t)first[0], *b = row + 3 * (int64_t)first[1];
  const float *c = row + 3 * (int64_t)first[2], *d = row + 3 * (int64_t)first[3];
  __m256 even = _mm256_loadu2_m128(c, a) * weights[0], odd = _mm256_loadu2_m128(d, b) * weights[1];
  for (int tap = 1; tap < width; tap++) {
    even += _mm256_loadu2_m128(c + 3 * tap, a + 3 * tap) * weights[2 * tap];
    odd += _mm256_loadu2_m128(d + 3 * tap, b + 3 * tap) * weights[2 * tap + 1];
  }
  __m256i words = _mm256_packs_epi32(_mm256_cvtps_epi32(even), _mm256_cvtps_epi32(odd));
  __m128i bytes =
      _mm_packus_epi16(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1));
  return _mm_shuffle_epi8(bytes, without_fourths);
}

AVX2 INLINE void blend_fours(const float *row, const Taps *taps, int width, const __m256 *weights,
                             uint8_t *out) {
  const int32_t *first = taps->first;
  int64_t i = 0;
  for (int64_t count = taps->count; i + 6 <= count; i += 4, weights += 2 * width)
    _mm_storeu_si128((__m128i *)(out + 3 * i), blend_four(row, first + i, width, weights));
  for (; i < taps->count; i += 4, weights += 2 * width) {
    __m128i bytes = blend_four(row, first + start_of_four(i, taps), width, weights);
    memcpy(out + 3 * start_of_four(i, taps), &bytes, 12);
  }
}

AVX2 void blend_rgb(const float *row, const Taps *taps, const float *spread, uint8_t *out) {
  const __m256 *weights = (const __m256 *)spread;
  switch (taps->width) {
    case 2: blend_fours(row, taps, 2, weights, out); break;
    case 3: blend_fours(row, taps, 3, weights, out); break;
    case 4: blend_fours(row, taps, 4, weights, out); break;
    case 5: blend_fours(row, taps, 5, weights, out); break;
    case 6: blend_fours(row, taps, 6, weights, out); break;
    default: blend_fours(row, taps, taps->width, weights, out);
  }
}

AVX2 INLINE __m256 load_as_floats(const uint8_t *bytes) {
  return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)bytes)));
}

// Adds in the order of `blend_byte_rows`, so that it rounds alike: first the rows beyond a multiple
// of four, and then each group of four.
AVX2 INLINE __m256 blend_eight(const uint8_t *rows, int64_t stride, const float *restrict weights,
                               int count) {
  __m256 total = weights[0] * load_as_floats(rows);
  int row = 1;
  for (; row < (count - 1) % 4 + 1; row++)
    total += weights[row] * load_as_floats(rows + row * stride);
  for (; row < count; row += 4) {
    __m256 sum = weights[row] * load_as_floats(rows + row * stride);
    for (int next = row + 1; next < row + 4; next++)
      sum += weights[next] * load_as_floats(rows + next * stride);
    total += sum;
  }
  return total;
}

// The last eight values may overlap those before.
AVX2 INLINE void blend_eights(const uint8_t *rows, int64_t stride, const float *restrict weights,
                              int count, int64_t length, float *restrict out) {
#pragma GCC unroll 2
  for (int64_t i = 0; i < length - 8; i += 8)
    _mm256_storeu_ps(out + i, blend_eight(rows + i, stride, weights, count));
  _mm256_storeu_ps(out + length - 8, blend_eight(rows + length - 8, stride, weights, count));
}

AVX2 static void blend_long_rows(const uint8_t *rows, int64_t stride, const float *restrict weights,
                                 int count, int64_t length, float *restrict out) {
  switch (count) {
    case 1: blend_eights(rows, stride, weights, 1, length, out); break;
    case 2: blend_eights(rows, stride, weights, 2, length, out); break;
    case 3: blend_eights(rows, stride, weights, 3, length, out); break;
    case 4: blend_eights(rows, stride, weights, 4, length, out); break;
    case 5: blend_eights(rows, stride, weights, 5, length, out); break;
    case 6: blend_eights(rows, stride, weights, 6, length, out); break;
    case 7: blend_eights(rows, stride, weights, 7, length, out); break;
    case 8: blend_eights(rows, stride, weights, 8, length, out); break;
    default: blend_eights(rows, stride, weights, count, length, out);
  }
}

bool try_blend_byte_rows(const uint8_t *rows, int64_t stride, const float *weights, int count,
                         int64_t length, float *out) {
  if (!__builtin_cpu_supports("avx2") || length < 8) return false;
  blend_long_rows(rows, stride, weights, count, length, out);
  return true;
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
    __m256i high =
        blend_words(_mm256_unpackhi_epi8(a, zero), _mm256_unpackhi_epi8(b, zero), spread);
    _mm256_storeu_si256((__m256i *)(out + i), _mm256_packus_epi16(low, high));
  }
}

int64_t blend_most_values(const uint8_t *bases, const uint8_t *values, float factor, int64_t length,
                          uint8_t *out) {
  if (!__builtin_cpu_supports("avx2")) return 0;
  blend_thirty_twos(bases, values, factor, length & -32, out);
  return length & -32;
}

AVX2 INLINE __m256i load_bytes(const uint8_t *bytes) {
  return _mm256_loadu_si256((const __m256i *)bytes);
}

enum { MAX_VECTORS = 3 };

// Blends so many vectors of 32 bytes, with sums of 16 bits. The multiplication is signed, so 128 is
// taken off each byte, and added to the result again. Unpacking a byte into the high half of a word
// multiplies it by 256, and `mulhrs` divides by 2^15 and rounds, which leaves 128ths.
AVX2 INLINE void blend_rounded(const uint8_t *rows, int64_t stride, const int16_t *weights,
                               int width, int vectors, uint8_t *out) {
  const __m256i zero = {0}, sign = _mm256_set1_epi8(-128);
  __m256i low[MAX_VECTORS], high[MAX_VECTORS];
  UNROLLED for (int i = 0; i < vectors; i++) low[i] = high[i] = _mm256_set1_epi16(64);
#pragma GCC unroll 5
  for (int tap = 0; tap < width; tap++, rows += stride) {
    if (vectors > 1) {  // The processor does not fetch ahead in so many rows by itself.
      __builtin_prefetch(rows + 192);
      __builtin_prefetch(rows + 256);
    }
    __m256i weight = _mm256_set1_epi16(weights[tap]);
    UNROLLED for (int i = 0; i < vectors; i++) {
      __m256i bytes = load_bytes(rows + 32 * i) ^ sign;
      low[i] =
          _mm256_add_epi16(low[i], _mm256_mulhrs_epi16(_mm256_unpacklo_epi8(zero, bytes), weight));
      high[i] =
          _mm256_add_epi16(high[i], _mm256_mulhrs_epi16(_mm256_unpackhi_epi8(zero, bytes), weight));
    }
  }
  UNROLLED for (int i = 0; i < vectors; i++) {
    __m256i bytes = _mm256_packs_epi16(_mm256_srai_epi16(low[i], 7), _mm256_srai_epi16(high[i], 7));
    _mm256_storeu_si256((__m256i *)out + i, bytes ^ sign);
  }
}

// Adds two rows of 32 bytes to their sums. `weights` holds the rows' two weights in each 32 bits.
AVX2 INLINE void add_two_rows(__m256i first, __m256i second, __m256i weights, __m256i sums[4]) {
  const __m256i zero = {0};
  __m256i pairs[2] = {_mm256_unpacklo_epi8(first, second), _mm256_unpackhi_epi8(first, second)};
  UNROLLED for (int i = 0; i < 4; i++) {
    __m256i words =
        i % 2 ? _mm256_unpackhi_epi8(pairs[i / 2], zero) : _mm256_unpacklo_epi8(pairs[i / 2], zero);
    sums[i] = _mm256_add_epi32(sums[i], _mm256_madd_epi16(words, weights));
  }
}

// Blends 32 bytes with sums of 32 bits, which are exact.
AVX2 INLINE void blend_exactly(const uint8_t *rows, int64_t stride, const int16_t *weights,
                               int width, int shift, uint8_t *out) {
  __m256i half = _mm256_set1_epi32(1 << (shift - 1)), sums[4] = {half, half, half, half};
  for (; width >= 2; width -= 2, weights += 2, rows += 2 * stride) {
    int32_t both;
    memcpy(&both, weights, sizeof(both));
    add_two_rows(load_bytes(rows), load_bytes(rows + stride), _mm256_set1_epi32(both), sums);
  }
  if (width) add_two_rows(load_bytes(rows), (__m256i){0}, _mm256_set1_epi16(*weights), sums);
  UNROLLED for (int i = 0; i < 4; i++) sums[i] = _mm256_srai_epi32(sums[i], shift);
  _mm256_storeu_si256((__m256i *)out, _mm256_packus_epi16(_mm256_packs_epi32(sums[0], sums[1]),
                                                          _mm256_packs_epi32(sums[2], sums[3])));
}

// Takes so many vectors at once while they fit, and then single ones, of which the last may overlap
// the one before.
AVX2 INLINE void blend_each_row(FixedTaps taps, int width, int vectors, bool is_exact,
                                const uint8_t *in, int64_t stride, int64_t length,
                                uint8_t *restrict out, int64_t out_stride) {
  const int16_t *restrict weights = taps.weights;
  for (int64_t i = 0; i < taps.count; i++, weights += width, out += out_stride) {
    const uint8_t *rows = in + taps.first[i] * stride;
    int64_t done = 0;
    for (; !is_exact && done <= length - 32 * vectors; done += 32 * vectors)
      blend_rounded(rows + done, stride, weights, width, vectors, out + done);
    for (; done < length; done += 32) {
      int64_t x = MIN(done, length - 32);
      if (is_exact)
        blend_exactly(rows + x, stride, weights, width, WEIGHT_BITS + taps.extra_bits, out + x);
      else
        blend_rounded(rows + x, stride, weights, width, 1, out + x);
    }
  }
}

// A few weights stay in registers for a whole row. More are loaded once for several vectors.
AVX2 static void blend_fixed(FixedTaps taps, const uint8_t *in, int64_t stride, int64_t length,
                             uint8_t *restrict out, int64_t out_stride) {
#define BLEND(width, vectors, is_exact) \
  blend_each_row(taps, width, vectors, is_exact, in, stride, length, out, out_stride)
  if (taps.extra_bits) return BLEND(taps.width, 1, true);
  switch (taps.width) {
    case 2: BLEND(2, 1, false); break;
    case 3: BLEND(3, 1, false); break;
    case 4: BLEND(4, 1, false); break;
    case 5: BLEND(5, 1, false); break;
    default: BLEND(taps.width, MAX_VECTORS, false);
  }
}

bool try_blend_fixed(const FixedTaps *taps, const uint8_t *in, int64_t stride, int64_t length,
                     uint8_t *out, int64_t out_stride) {
  if (!__builtin_cpu_supports("avx2") || length < 32) return false;
  blend_fixed(*taps, in, stride, length, out, out_stride);
  return true;
}

// Three rounds of interleaving transpose eight rows.
AVX2 INLINE void transpose_tile(const uint8_t *in, int64_t stride, uint8_t *out,
                                int64_t out_stride) {
  __m256i halves[2][8];
  UNROLLED for (int half = 0; half < 2; half++) {
    __m256i *tile = halves[half], next[8];
    UNROLLED for (int i = 0; i < 8; i++) {
      const uint8_t *row = in + (8 * half + i) * stride;
      tile[i] = _mm256_loadu2_m128i((const __m128i *)(row + 16 * stride), (const __m128i *)row);
    }
    UNROLLED for (int round = 0; round < 3; round++) {
      UNROLLED for (int i = 0; i < 4; i++) {
        next[2 * i] = _mm256_unpacklo_epi8(tile[i], tile[i + 4]);
        next[2 * i + 1] = _mm256_unpackhi_epi8(tile[i], tile[i + 4]);
      }
      UNROLLED for (int i = 0; i < 8; i++)
        tile[i] = next[i];
    }
  }
  UNROLLED for (int i = 0; i < 8; i++) {
    uint8_t *column = out + 2 * i * out_stride;
    _mm256_storeu_si256((__m256i *)column, _mm256_unpacklo_epi64(halves[0][i], halves[1][i]));
    _mm256_storeu_si256((__m256i *)(column + out_stride),
                        _mm256_unpackhi_epi64(halves[0][i], halves[1][i]));
  }
}

// The last tile along each axis may overlap the one before.
AVX2 static void transpose_tiles(const uint8_t *in, int64_t stride, int64_t height, int64_t width,
                                 uint8_t *out, int64_t out_stride) {
  for (int64_t top = 0; top < height; top += TILE_ROWS)
    for (int64_t left = 0; left < width; left += TILE_COLUMNS) {
      int64_t y = MIN(top, height - TILE_ROWS), x = MIN(left, width - TILE_COLUMNS);
      transpose_tile(in + y * stride + x, stride, out + x * out_stride + y, out_stride);
    }
}

bool try_transpose(const uint8_t *in, int64_t stride, int64_t height, int64_t width, uint8_t *out,
                   int64_t out_stride) {
  if (!__builtin_cpu_supports("avx2") || height < TILE_ROWS || width < TILE_COLUMNS) return false;
  transpose_tiles(in, stride, height, width, out, out_stride);
  return true;
}

// Sixteen pixels are three vectors. Of these, a channel's bytes lie at different positions in each,
// so two blends gather them into one vector, and a shuffle puts them in order.
AVX2 static void split_rgb(const uint8_t *row, int64_t width, uint8_t *planes) {
  const __m128i phases = _mm_setr_epi8(0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2, 0);
  const __m128i red_order = _mm_setr_epi8(0, 3, 6, 9, 12, 15, 2, 5, 8, 11, 14, 1, 4, 7, 10, 13);
  for (int channel = 0; channel < 3; channel++) {
    __m128i in_first = _mm_cmpeq_epi8(phases, _mm_set1_epi8(channel));
    __m128i in_second = _mm_cmpeq_epi8(phases, _mm_set1_epi8((channel + 2) % 3));
    __m128i order = _mm_add_epi8(red_order, _mm_set1_epi8(channel));  // The shuffle wraps at 16.
    for (int64_t next = 0; next < width; next += 16) {
      int64_t x = MIN(next, width - 16);  // The last pixels overlap those before them.
      const __m128i *pixels = (const __m128i *)(row + 3 * x);
      __m128i mixed = _mm_loadu_si128(pixels + 2);
      mixed = _mm_blendv_epi8(mixed, _mm_loadu_si128(pixels + 1), in_second);
      mixed = _mm_blendv_epi8(mixed, _mm_loadu_si128(pixels), in_first);
      _mm_storeu_si128((__m128i *)(planes + channel * width + x), _mm_shuffle_epi8(mixed, order));
    }
  }
}

bool try_split_rgb(const uint8_t *row, int64_t width, uint8_t *planes) {
  if (width < 16 || !__builtin_cpu_supports("avx2")) return false;
  split_rgb(row, width, planes);
  return true;
}

void *stream_out(void *out, const void *in, size_t bytes) {
  size_t done = MIN(-(uintptr_t)out % 16, bytes);
  memcpy(out, in, done);
  for (; done + 16 <= bytes; done += 16)
    _mm_stream_si128((__m128i *)((char *)out + done),
                     _mm_loadu_si128((const __m128i *)((const char *)in + done)));
  memcpy((char *)out + done, (const char *)in + done, bytes - done);
  return out;
}

#endif
