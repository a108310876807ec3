// Huffman decoding as a state machine. A state is STATES_A_BLOCK times the block's number in its
// MCU, plus the coefficients passed in it. From 64 on, the block has ended.
#pragma once

#include <string.h>

#include "decoder.h"

#ifdef OWN_DECODER

enum { STATES_A_BLOCK = 128, NUM_STATES = MAX_BLOCKS * STATES_A_BLOCK, END_OF_BLOCK = 64 };
// A look-up goes by so many bits. Four steps of at most the longest fit in one `peek`.
enum { SYMBOL_BITS = 10, LONGEST_SYMBOL = 14, LEAP_BITS = 11, LONGEST_LEAP = 15, STEPS_A_PEEK = 4 };

// A code and the magnitude after it. Its value is all those bits as a number, plus `bias`.
typedef struct {
  uint8_t length;   // In bits. 0 in a table: ask `long_symbol`. 0 from there: no such code.
  uint8_t advance;  // In coefficients.
  int16_t bias;
} Symbol;

// As many symbols as a look-up shows, with no values.
typedef struct {
  uint8_t length, advance;
} Leap;

typedef struct {
  Symbol symbols[1 << SYMBOL_BITS];
  // Codes of each length lie below its limit when padded to 16 bits, and are numbered from its offset.
  int32_t limits[18], offsets[17];
  Code code;
  bool is_dc;
} Table;

struct Tables {
  // By state: what reads the next symbol, and the state to which its advance is added.
  const Table *table[NUM_STATES];
  const Leap *leaps[NUM_STATES];
  uint16_t base[NUM_STATES];
  // By state: where the symbol that led to it goes in its block, and the way on to the next block.
  uint8_t slot[NUM_STATES], next_block[NUM_STATES];
  // By component.
  const Table *dc[3], *ac[3];
  Table room[6];
};

// Fills in `leaps`, which only a survey needs.
bool add_leaps(Call *, const Scan *, Tables *);
Symbol long_symbol(const Table *, uint64_t bits);

// At least 57 bits, from the top down.
INLINE uint64_t peek(const uint8_t *data, uint32_t bit) {
  uint64_t word;
  memcpy(&word, data + bit / 8, sizeof(word));
  return __builtin_bswap64(word) << bit % 8;
}

INLINE int16_t value_of(Symbol symbol, uint64_t bits) {
  return (bits >> (-symbol.length & 63)) + symbol.bias;
}

#endif
