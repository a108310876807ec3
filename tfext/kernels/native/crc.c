// Computes CRC-32C with the processor's instruction where there is one, and else with tables.
#include "crc.h"

#include <string.h>

#ifdef __ARM_FEATURE_CRC32
#include <arm_acle.h>
#endif

static uint32_t table[8][256];  // What a byte adds, when so many bytes follow it.

// The instruction takes three cycles, so three lanes of so many bytes are summed side by side.
enum { LANE = 512 };
static uint32_t after_lane[4][256];  // What each byte of a sum becomes, after a lane of zeros.

__attribute__((constructor)) static void fill_tables(void) {
  for (uint32_t byte = 0; byte < 256; byte++) {
    uint32_t crc = byte;
    for (int bit = 1; bit <= 64; bit++) {
      crc = crc >> 1 ^ (crc & 1) * 0x82F63B78;
      if (bit % 8 == 0) table[bit / 8 - 1][byte] = crc;
    }
  }
  for (uint32_t byte = 0; byte < 256; byte++)
    for (uint32_t zeros = 1, crc = byte; zeros <= LANE; zeros++) {
      crc = crc >> 8 ^ table[0][crc & 255];
      if (LANE - zeros < 4) after_lane[LANE - zeros][byte] = crc;
    }
}

#ifdef X86_VARIANTS
#define SSE4 __attribute__((target("sse4.2")))

SSE4 INLINE uint64_t add_word(uint64_t crc, const uint8_t *data) {
  uint64_t word;
  memcpy(&word, data, 8);
  return __builtin_ia32_crc32di(crc, word);
}

// Combines the checksums of two neighbouring lanes.
static uint32_t join_lanes(uint32_t crc, uint32_t of_next_lane) {
  for (int byte = 0; byte < 4; byte++) of_next_lane ^= after_lane[byte][crc >> 8 * byte & 255];
  return of_next_lane;
}

SSE4 static uint32_t add_words_in_hardware(uint64_t crc, const uint8_t *data, size_t words) {
  for (; words >= 3 * LANE / 8; words -= 3 * LANE / 8, data += 3 * LANE) {
    uint64_t sums[3] = {crc};
    for (int offset = 0; offset < LANE; offset += 8)
      for (int lane = 0; lane < 3; lane++)
        sums[lane] = add_word(sums[lane], data + lane * LANE + offset);
    crc = join_lanes(join_lanes(sums[0], sums[1]), sums[2]);
  }
  for (; words--; data += 8) crc = add_word(crc, data);
  return crc;
}
#endif

static uint32_t add_words(uint32_t crc, const uint8_t *data, size_t words) {
#ifdef X86_VARIANTS
  if (__builtin_cpu_supports("sse4.2")) return add_words_in_hardware(crc, data, words);
#endif
  for (uint64_t word; words--; data += 8) {
    memcpy(&word, data, 8);
#ifdef __ARM_FEATURE_CRC32
    crc = __crc32cd(crc, word);
#else
    {
      word ^= crc;
      crc = 0;
    }
    for (int byte = 0; byte < 8; byte++) crc ^= table[7 - byte][word >> 8 * byte & 255];
#endif
  }
  return crc;
}

uint32_t record_checksum(const uint8_t *data, size_t size) {
  uint32_t crc = add_words(~0u, data, size / 8);
  for (size_t i = size / 8 * 8; i < size; i++) crc = crc >> 8 ^ table[0][(crc ^ data[i]) & 255];
  return (~crc >> 15 | ~crc << 17) + 0xA282EAD8;
}
