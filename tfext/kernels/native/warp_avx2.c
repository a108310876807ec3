// A bilinear warp of RGB bytes, eight pixels at a time. It gives the bits of the loop in warp.c.
#include "warp.h"

#ifdef X86_VARIANTS
#include <immintrin.h>

#define AVX2 __attribute__((target("avx2")))

// Loads eight bytes from each of eight offsets, as the first four of each and the second four.
AVX2 INLINE void load_pairs(const uint8_t *data, const int32_t *offsets, __m256i halves[2]) {
#define PAIR(i) _mm256_broadcastq_epi64(_mm_loadl_epi64((const __m128i *)(data + offsets[i])))
#define FOUR(i)                                                                           \
  _mm256_castsi256_ps(_mm256_blend_epi32(_mm256_blend_epi32(PAIR(i), PAIR(i + 1), 0x0C), \
                                         _mm256_blend_epi32(PAIR(i + 4), PAIR(i + 5), 0xC0), 0xF0))
  __m256 first = FOUR(0), second = FOUR(2);
  halves[0] = _mm256_castps_si256(_mm256_shuffle_ps(first, second, 0x88));
  halves[1] = _mm256_castps_si256(_mm256_shuffle_ps(first, second, 0xDD));
}

AVX2 INLINE __m256 byte_of(const __m256i halves[2], int byte) {
  __m256i pick = _mm256_add_epi32(_mm256_setr_epi32(0, 4, 8, 12, 0, 4, 8, 12),
                                  _mm256_set1_epi32(byte % 4 - 256));
  return _mm256_cvtepi32_ps(_mm256_shuffle_epi8(halves[byte / 4], pick));
}

AVX2 INLINE __m256 interpolate(__m256 from, __m256 to, __m256 fraction) {
  return from + fraction * (to - from);
}

// Interpolates red, green and blue between each of eight pixels and its right neighbour.
AVX2 INLINE void blend_across(const uint8_t *data, const int32_t *offsets, const float *across,
                              __m256 *out) {
  __m256i halves[2];
  load_pairs(data, offsets, halves);
  UNROLLED for (int k = 0; k < 3; k++)
    out[k] = interpolate(byte_of(halves, k), byte_of(halves, k + 3), _mm256_loadu_ps(across));
}

AVX2 INLINE __m256i blend_down(const __m256 *above, const __m256 *below, __m256 down) {
  __m256i pixels = _mm256_setzero_si256();
  UNROLLED for (int k = 0; k < 3; k++)
    pixels |=
        _mm256_slli_epi32(_mm256_cvttps_epi32(interpolate(above[k], below[k], down) + 0.5f), 8 * k);
  return pixels;
}

AVX2 INLINE __m256i broadcast_pixel(const uint8_t *fill) {
  return _mm256_set1_epi32(fill[0] | fill[1] << 8 | fill[2] << 16);
}

AVX2 INLINE void store_eight(__m256i pixels, uint8_t *out) {
  const __m128i without_fourths = _mm_setr_epi8(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, 0, 0, 0, 0);
  pixels = _mm256_shuffle_epi8(pixels, _mm256_broadcastsi128_si256(without_fourths));
  pixels = _mm256_permutevar8x32_epi32(pixels, _mm256_setr_epi32(0, 1, 2, 4, 5, 6, 0, 0));
  _mm_storeu_si128((__m128i *)out, _mm256_castsi256_si128(pixels));
  _mm_storel_epi64((__m128i *)(out + 16), _mm256_extracti128_si256(pixels, 1));
}

#define LOAD(member) _mm256_loadu_si256((const __m256i *)(sources->member + i))
#define INSIDE _mm256_cmpgt_epi32(LOAD(inside), _mm256_setzero_si256())

// It stops before the first eight pixels whose loads would pass the frame's end.
AVX2 static int blend_scattered(Frame frame, const SourcePositions *sources, int count,
                                const uint8_t *fill, uint8_t *out) {
  const __m256i stride = _mm256_set1_epi32(3 * frame.width),
                last = _mm256_set1_epi32(frame.height - 1);
  const __m256i end = _mm256_set1_epi32(count_of(frame) - 8), fill_pixels = broadcast_pixel(fill);
  int32_t offsets[2][PIXELS_AT_ONCE];
  int i = 0;
  for (; i + 8 <= count; i += 8) {
    __m256i x = LOAD(x), above = _mm256_add_epi32(_mm256_mullo_epi32(LOAD(y), stride),
                                                  _mm256_add_epi32(x, _mm256_add_epi32(x, x)));
    __m256i below = _mm256_add_epi32(above, stride & _mm256_cmpgt_epi32(last, LOAD(y))) & INSIDE;
    if (_mm256_movemask_epi8(_mm256_cmpgt_epi32(below, end))) break;
    _mm256_storeu_si256((__m256i *)(offsets[0] + i), above & INSIDE);
    _mm256_storeu_si256((__m256i *)(offsets[1] + i), below);
  }
  for (count = i, i = 0; i < count; i += 8) {
    __m256i pixels = fill_pixels;
    if (_mm256_movemask_epi8(INSIDE)) {
      __m256 rows[2][3];
      UNROLLED for (int r = 0; r < 2; r++)
        blend_across(frame.data, offsets[r] + i, sources->across + i, rows[r]);
      pixels = blend_down(rows[0], rows[1], _mm256_loadu_ps(sources->down + i));
    }
    store_eight(_mm256_blendv_epi8(fill_pixels, pixels, INSIDE), out + 3 * i);
  }
  return count;
}

// Each row of the frame is blended across once, and kept for the next row of the output. It leaves
// out the rows that read the frame's last, since their loads may pass its end.
AVX2 static int blend_columns(Frame frame, const SourcePositions *sources, int count,
                              const SourceRow *rows, const int32_t size[2], const uint8_t *fill,
                              uint8_t *out) {
  const __m256i fill_pixels = broadcast_pixel(fill);
  int32_t offsets[PIXELS_AT_ONCE], kept[2] = {-1, -1};
  __m256 blended[2][3 * PIXELS_AT_ONCE / 8];
  count -= count % 8;
  for (int i = 0; i < count; i++) offsets[i] = 3 * sources->x[i];
  for (const SourceRow *row = rows; row < rows + size[0]; row++, out += 3 * (int64_t)size[1]) {
    const int32_t ys[] = {row->y, row->y + 1};
    if (row->is_skipped) continue;
    for (int r = 0; r < 2 && row->inside; r++) {
      if (kept[ys[r] % 2] == ys[r]) continue;
      const uint8_t *data = frame.data + 3 * frame.width * (kept[ys[r] % 2] = ys[r]);
      int64_t ahead = 3 * frame.width * MIN(4, frame.height - 1 - ys[r]);
      for (int i = 0; i < count; i += 8) {
        __builtin_prefetch(data + ahead + offsets[i]);
        blend_across(data, offsets + i, sources->across + i, blended[ys[r] % 2] + 3 * i / 8);
      }
    }
    const __m256 *above = blended[ys[0] % 2], *below = blended[ys[1] % 2],
                 down = _mm256_set1_ps(row->down);
    for (int i = 0; i < count; i += 8, above += 3, below += 3)
      store_eight(row->inside
                      ? _mm256_blendv_epi8(fill_pixels, blend_down(above, below, down), INSIDE)
                      : fill_pixels,
                  out + 3 * i);
  }
  return count;
}

static bool can_use_avx2(Frame frame) {
  return count_of(frame) <= INT32_MAX && __builtin_cpu_supports("avx2");
}

int blend_most_pixels(Frame frame, const SourcePositions *sources, int count, const uint8_t *fill,
                      uint8_t *out) {
  return can_use_avx2(frame) ? blend_scattered(frame, sources, count, fill, out) : 0;
}

int blend_most_columns(Frame frame, const SourcePositions *sources, int count,
                       const SourceRow *rows, const int32_t size[2], const uint8_t *fill,
                       uint8_t *out) {
  return can_use_avx2(frame) && count >= 8 && frame.width > 1
             ? blend_columns(frame, sources, count, rows, size, fill, out)
             : 0;
}

#endif
