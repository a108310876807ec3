// POLYVAL (RFC 8452) of the bytes, padded with zeros, and then their count: a polynomial over
// GF(2^128), at the seed. Unlike with most fast hashes, no files collide whatever the seed is.
#include "memory.h"

#ifdef OWN_DECODER
#include <immintrin.h>
#include <string.h>

enum { GROUP = 16 };  // Blocks that share one reduction.

// A sum of products of 256 bits.
typedef struct {
  __m128i low, middle, high;
} Wide;

MODERN INLINE Wide plus_product(Wide sum, __m128i a, __m128i b) {
  sum.low ^= _mm_clmulepi64_si128(a, b, 0x00);
  sum.middle ^= _mm_clmulepi64_si128(a, b, 0x01) ^ _mm_clmulepi64_si128(a, b, 0x10);
  sum.high ^= _mm_clmulepi64_si128(a, b, 0x11);
  return sum;
}

// Montgomery's reduction, a half at a time.
MODERN INLINE __m128i reduced(Wide sum) {
  const __m128i modulus = _mm_set_epi64x(0, 0xC200000000000000);
  __m128i low = sum.low ^ _mm_slli_si128(sum.middle, 8);
  for (int half = 0; half < 2; half++)
    low = _mm_shuffle_epi32(low, 0x4E) ^ _mm_clmulepi64_si128(low, modulus, 0x00);
  return low ^ sum.high ^ _mm_srli_si128(sum.middle, 8);
}

MODERN INLINE __m128i times(__m128i a, __m128i b) { return reduced(plus_product((Wide){0}, a, b)); }

MODERN Hash hash_of(Bytes bytes, Hash seed) {
  __m128i powers[GROUP] = {_mm_set_epi64x(seed.high, seed.low)}, hash = {0};
  for (int i = 1; i < GROUP; i++) powers[i] = times(powers[i - 1], powers[0]);
  size_t at = 0;
  for (; at + sizeof(powers) <= bytes.size; at += sizeof(powers)) {
    const __m128i *blocks = (const __m128i *)(bytes.data + at);
    Wide sum = {0};
    for (int i = 1; i < GROUP; i++)
      sum = plus_product(sum, _mm_loadu_si128(blocks + i), powers[GROUP - 1 - i]);
    hash = reduced(plus_product(sum, hash ^ _mm_loadu_si128(blocks), powers[GROUP - 1]));
  }
  for (; at < bytes.size; at += sizeof(hash)) {
    __m128i block = {0};
    memcpy(&block, bytes.data + at, MIN(sizeof(block), bytes.size - at));
    hash = times(hash ^ block, powers[0]);
  }
  hash = times(hash ^ _mm_set_epi64x(0, bytes.size), powers[0]);
  return (Hash){hash[0], hash[1]};
}

#endif
