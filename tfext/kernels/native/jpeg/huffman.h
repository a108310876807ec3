// Huffman decoding as a state machine, so that a step needs no branch.
//
// A state is STATES_PER_BLOCK times the block's index in its MCU, plus how many of its coefficients
// have been passed. A step is `state = base[state] + advance`. Within a block, `base[state]` is the
// state itself. A block ends when its count reaches 64, by its last coefficient or by a symbol that
// advances by END_OF_BLOCK. So the bit 64 of a state says that a block has just ended. Such a state
// reads the next block's DC, and its base is that block's first state.
#pragma once

#include <string.h>

#include "decoder.h"

#ifdef OWN_DECODER

enum { STATES_PER_BLOCK = 128, NUM_STATES = MAX_BLOCKS * STATES_PER_BLOCK, END_OF_BLOCK = 64 };
// Symbols and leaps are looked up by so many bits, and those in a table take at most so many.
enum { SYMBOL_BITS = 10, LONGEST_SYMBOL = 14, LEAP_BITS = 11, LONGEST_LEAP = 15 };
// Any other symbol has at most a code of 16 bits and a magnitude of 15. A peek loads 64 bits, of
// which up to 7 come before the wanted one.
enum { LONGEST_LONG_SYMBOL = 31, PEEK_BITS = 57, STEPS_PER_PEEK = 4 };

_Static_assert(63 + END_OF_BLOCK < STATES_PER_BLOCK, "no symbol leads out of its block's states");
_Static_assert(NUM_STATES <= UINT16_MAX, "`base` can hold any state");
_Static_assert(STEPS_PER_PEEK * LONGEST_SYMBOL <= PEEK_BITS, "a peek holds its symbols whole");
_Static_assert((STEPS_PER_PEEK - 1) * LONGEST_LEAP + LEAP_BITS <= PEEK_BITS,
               "a peek holds the bits by which its last leap is looked up");
_Static_assert((STEPS_PER_PEEK * LONGEST_LONG_SYMBOL + 7) / 8 + sizeof(uint64_t) <= SLACK,
               "steps that start at a scan's last bit peek only at the zeros after it");

// A code and the magnitude after it. Its value is all those bits as a number, plus `bias`.
typedef struct {
  uint8_t length;   // In bits. If 0, call `long_symbol`, from which 0 means an invalid code.
  uint8_t advance;  // In coefficients.
  int16_t bias;
} Symbol;

// The sums of the lengths and advances of a leap's symbols. If they are 0, call `long_symbol`.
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
  // By state: where the symbol that led to it goes in its Block, and how many coefficients on the
  // next symbol's Block starts: 64 if the block has ended, and else 0.
  uint8_t slot[NUM_STATES], next_block[NUM_STATES];
  // By component.
  const HuffmanTable *dc[3], *ac[3];
  HuffmanTable storage[6];
};

// Fills in `leaps`, which only a survey needs.
bool add_leaps(Call *, const Scan *, HuffmanTables *);
// Decodes a symbol that is too long for the table.
Symbol long_symbol(const HuffmanTable *, uint64_t bits);

// Returns the bits from `bit` on, starting at the top of the word. At least PEEK_BITS are valid.
INLINE uint64_t peek(const uint8_t *data, uint32_t bit) {
  uint64_t word;
  memcpy(&word, data + bit / 8, sizeof(word));
  return __builtin_bswap64(word) << bit % 8;
}

// Returns the value of the symbol at the top of `bits`. The shift is by 64 less its length, in a
// form that is also defined for the length 0.
INLINE int16_t value_of(Symbol symbol, uint64_t bits) {
  return (bits >> (-symbol.length & 63)) + symbol.bias;
}

#endif
