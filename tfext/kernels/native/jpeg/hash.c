// Hashes a file with POLYVAL (RFC 8452): its bytes, padded with zeros and followed by their count,
// are a polynomial over GF(2^128), which is evaluated at the seed. Unlike with most fast hashes,
// there are no two files that collide for every seed.
#include "cache.h"

#ifdef OWN_DECODER
#include <immintrin.h>
#include <string.h>

enum { GROUP = 16 };  // Blocks that share one reduction.

// A sum of products of 256 bits.
typedef struct {
  __m128i low, middle, high;
} WideProduct;

AVX2_BMI INLINE WideProduct add_product(WideProduct sum, __m128i a, __m128i b) {
  sum.low ^= _mm_clmulepi64_si128(a, b, 0x00);
  sum.middle ^= _mm_clmulepi64_si128(a, b, 0x01) ^ _mm_clmulepi64_si128(a, b, 0x10);
  sum.high ^= _mm_clmulepi64_si128(a, b, 0x11);
  return sum;
}

// Montgomery's reduction, a half at a time.
AVX2_BMI INLINE __m128i reduce(WideProduct sum) {
  const __m128i modulus = _mm_set_epi64x(0, 0xC200000000000000);
  __m128i low = sum.low ^ _mm_slli_si128(sum.middle, 8);
  for (int half = 0; half < 2; half++)
    low = _mm_shuffle_epi32(low, 0x4E) ^ _mm_clmulepi64_si128(low, modulus, 0x00);
  return low ^ sum.high ^ _mm_srli_si128(sum.middle, 8);
}

AVX2_BMI INLINE __m128i multiply(__m128i a, __m128i b) {
  return reduce(add_product((WideProduct){0}, a, b));
}

AVX2_BMI Hash hash_of(Bytes bytes, Hash seed) {
  __m128i powers[GROUP] = {_mm_set_epi64x(seed.high, seed.low)}, hash = {0};
  for (int i = 1; i < GROUP; i++) powers[i] = multiply(powers[i - 1], powers[0]);
  size_t offset = 0;
  for (; offset + sizeof(powers) <= bytes.size; offset += sizeof(powers)) {
    const __m128i *blocks = (const __m128i *)(bytes.data + offset);
    WideProduct sum = {0};
    for (int i = 1; i < GROUP; i++)
      sum = add_product(sum, _mm_loadu_si128(blocks + i), powers[GROUP - 1 - i]);
    hash = reduce(add_product(sum, hash ^ _mm_loadu_si128(blocks), powers[GROUP - 1]));
  }
  for (; offset < bytes.size; offset += sizeof(hash)) {
    __m128i block = {0};
    memcpy(&block, bytes.data + offset, MIN(sizeof(block), bytes.size - offset));
    hash = multiply(hash ^ block, powers[0]);
  }
  hash = multiply(hash ^ _mm_set_epi64x(0, bytes.size), powers[0]);
  return (Hash){hash[0], hash[1]};
}

#endif
