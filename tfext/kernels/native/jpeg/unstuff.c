// Copies a scan without its escapes and restart markers. In a scan, 0xFF is either followed by a 0
// that is not data, or else it starts a marker.
#include "decoder.h"

#ifdef OWN_DECODER
#include <immintrin.h>
#include <string.h>

enum { FIRST_RESTART = 0xD0 };

// Copies up to the next 0xFF or the end, and tells how much that is.
AVX2_BMI INLINE size_t copy_plain(const uint8_t *in, size_t size, uint8_t *out) {
  size_t done = 0;
  for (; done + 64 <= size; done += 64) {
    uint64_t found = 0;
    UNROLLED for (int half = 0; half < 64; half += 32) {
      __m256i bytes = _mm256_loadu_si256((const __m256i *)(in + done + half));
      _mm256_storeu_si256((__m256i *)(out + done + half), bytes);
      uint32_t mask = _mm256_movemask_epi8(_mm256_cmpeq_epi8(bytes, _mm256_set1_epi8(-1)));
      found |= (uint64_t)mask << half;
    }
    if (found) return done + __builtin_ctzll(found);
  }
  for (; done < size && in[done] != 0xFF; done++) out[done] = in[done];
  return done;
}

AVX2_BMI bool unstuff(Call *call, const Scan *scan, Bits *bits) {
  const uint8_t *in = scan->data.data;
  size_t size = scan->data.size, offset = 0, count = 0;
  size_t intervals = (scan->rows * scan->columns - 1) / scan->interval + 1, found = 0;
  if (size > MAX_SCAN_BYTES || intervals > size) return false;
  uint8_t *out = call_buffer(call, size + SLACK, 1);
  uint32_t *bounds = call_buffer(call, intervals + 1, sizeof(uint32_t));
  if (!out || !bounds) return false;

  for (bounds[0] = 0; found < intervals; offset += 2) {
    size_t plain = copy_plain(in + offset, size - offset, out + count);
    offset += plain;
    count += plain;
    int marker = offset + 1 < size ? in[offset + 1] : -1;
    if (!marker) {
      out[count++] = 0xFF;
      continue;
    }
    bool is_restart = marker == FIRST_RESTART + (int)(found % 8);
    if (8 * count == bounds[found] || (found + 1 < intervals && !is_restart)) return false;
    bounds[++found] = 8 * count;
  }
  memset(out + count, 0, SLACK);
  *bits = (Bits){out, bounds, 8 * count};
  return true;
}

#endif
