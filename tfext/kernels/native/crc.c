#include "crc.h"

#include <string.h>

#ifdef __ARM_FEATURE_CRC32
#include <arm_acle.h>
#endif

static uint32_t table[8][256];  // What a byte adds, when so many bytes follow it.

__attribute__((constructor)) static void fill_table(void) {
  for (uint32_t byte = 0; byte < 256; byte++) {
    uint32_t crc = byte;
    for (int bit = 1; bit <= 64; bit++) {
      crc = crc >> 1 ^ (crc & 1) * 0x82F63B78;
      if (bit % 8 == 0) table[bit / 8 - 1][byte] = crc;
    }
  }
}

#ifdef X86_VARIANTS
__attribute__((target("sse4.2"))) static uint32_t add_words_in_hardware(uint64_t crc,
                                                                        const uint8_t *data,
                                                                        size_t words) {
  for (uint64_t word; words--; data += 8) crc = __builtin_ia32_crc32di(crc, (memcpy(&word, data, 8), word));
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
    word ^= crc, crc = 0;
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
