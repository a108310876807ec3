// Huffman decoding as a state machine. A state is STATES_PER_BLOCK times the block's index in its
// MCU, plus how many of its coefficients have been passed. From 64 on, the block has ended.
#pragma once

#include <string.h>

#include "decoder.h"

#ifdef OWN_DECODER

enum { STATES_PER_BLOCK = 128, NUM_STATES = MAX_BLOCKS * STATES_PER_BLOCK, END_OF_BLOCK = 64 };
// Symbols and leaps are looked up by so many bits, and take at most so many. Four such steps fit in
// the bits of one `peek`.
enum {
  SYMBOL_BITS = 10,
  LONGEST_SYMBOL = 14,
  LEAP_BITS = 11,
  LONGEST_LEAP = 15,
  STEPS_PER_PEEK = 4
};

// A code and the magnitude after it. Its value is all those bits as a number, plus `bias`.
typedef struct {
  uint8_t length;   // In bits. If 0, call `long_symbol`, from which 0 means an invalid code.
  uint8_t advance;  // In coefficients.
  int16_t bias;
} Symbol;

// A jump over all the symbols that one look-up shows, for a survey, which needs no values.
typedef struct {
  uint8_t length, advance;
} Leap;

typedef struct {
  Symbol symbols[1 << SYMBOL_BITS];
  // Codes of each length lie below its limit when padded to 16 bits, and are numbered from its
  // offset.
  int32_t limits[18], offsets[17];
  HuffmanCode code;
  bool is_dc;
} HuffmanTable;

struct HuffmanTables {
  // By state: what reads the next symbol, and the state to which its advance is added.
  const HuffmanTable *table[NUM_STATES];
  const Leap *leaps[NUM_STATES];
  uint16_t base[NUM_STATES];
  // By state: where the symbol that led to it goes in its block, and the way on to the next block.
  uint8_t slot[NUM_STATES], next_block[NUM_STATES];
  // By component.
  const HuffmanTable *dc[3], *ac[3];
  HuffmanTable storage[6];
};

// Fills in `leaps`, which only a survey needs.
bool add_leaps(Call *, const Scan *, HuffmanTables *);
// Decodes a symbol that is too long for the table.
Symbol long_symbol(const HuffmanTable *, uint64_t bits);

// Returns the bits from `bit` on, starting at the top of the word. At least 57 of them are valid.
INLINE uint64_t peek(const uint8_t *data, uint32_t bit) {
  uint64_t word;
  memcpy(&word, data + bit / 8, sizeof(word));
  return __builtin_bswap64(word) << bit % 8;
}

INLINE int16_t value_of(Symbol symbol, uint64_t bits) {
  return (bits >> (-symbol.length & 63)) + symbol.bias;
}

#endif
