// Builds the tables of the state machine that huffman.h describes.
//
// JPEG's Huffman codes are canonical. Those of one length are consecutive numbers, and the first
// code of the next length is twice the number after them. So when codes are padded to equal width
// they rise with their length, and a table by the next n bits is filled by listing them in order: a
// code of `length` bits takes 2^(n - length) entries, one for each way in which the bits go on.
#include "huffman.h"

#ifdef OWN_DECODER
#include "idct.h"

static const uint8_t ZIGZAG[64] = {0,  1,  8,  16, 9,  2,  3,  10, 17, 24, 32, 25, 18, 11, 4,  5,
                                   12, 19, 26, 33, 40, 48, 41, 34, 27, 20, 13, 6,  7,  14, 21, 28,
                                   35, 42, 49, 56, 57, 50, 43, 36, 29, 22, 15, 23, 30, 37, 44, 51,
                                   58, 59, 52, 45, 38, 31, 39, 46, 53, 60, 61, 54, 47, 55, 62, 63};

// Returns the symbol for a code. The file states a byte for each: its high half counts the zeros
// before the coefficient, and its low half, `size`, the magnitude bits. An AC symbol of size 0 ends
// the block, unless it states 15 zeros, and so stands for 16.
//
// A magnitude that starts with a 1 is the value itself. Any other stands for the negative number
// `magnitude + 1 - 2^size`. `value_of` takes the code and the magnitude as one number, so the bias
// also takes the code away again. It may wrap around, as only the value's 16 bits count.
INLINE Symbol symbol_of(const HuffmanTable *table, int code, int code_length, bool positive) {
  int stated = table->code.symbols[table->offsets[code_length] + code];
  int zeros = stated >> 4, size = stated & 15;
  return (Symbol){
      .length = code_length + size,
      .advance = table->is_dc || size || zeros == 15 ? zeros + 1 : END_OF_BLOCK,
      .bias = (positive ? 0 : 1 - (1 << size)) - (code << size),
  };
}

Symbol long_symbol(const HuffmanTable *table, uint64_t bits) {
  // The code is longer than each length whose limit its padded form reaches.
  int length = 1, top = bits >> 48;
  for (int shorter = 1; shorter <= 16; shorter++) length += top >= table->limits[shorter];
  if (length > 16) return (Symbol){0};
  bool positive = bits << length >> 63;  // The first bit after the code.
  return symbol_of(table, top >> (16 - length), length, positive);
}

// Sets the table's limits and offsets. It refuses the same codes as libjpeg does.
static bool number_codes(HuffmanTable *table) {
  int code = 0, count = 0;
  for (int length = 1; length <= 16; length++, code *= 2) {
    table->offsets[length] = count - code;
    code += table->code.counts[length];
    count += table->code.counts[length];
    if (code >= 1 << length || count > 256) return false;
    table->limits[length] = code << (16 - length);
  }
  for (int i = 0; i < count && table->is_dc; i++)
    if (table->code.symbols[i] > 15) return false;
  return true;
}

// Fills in the symbol for each pattern of SYMBOL_BITS bits. The bit after a code is its sign, so
// the first half of its entries are negative. A code that leaves no room for that bit gets a length
// of 0, as do the longer ones.
AVX2_BMI static void list_symbols(HuffmanTable *table) {
  Symbol *next = table->symbols;
  for (int length = 1, code = 0; length <= SYMBOL_BITS; length++, code *= 2) {
    for (int left = table->code.counts[length]; left; left--, code++) {
      Symbol negative = symbol_of(table, code, length, false);
      Symbol positive = symbol_of(table, code, length, true);
      int span = 1 << (SYMBOL_BITS - length);
      bool hides_sign = span == 1 && positive.length > length;
      if (hides_sign || positive.length > LONGEST_SYMBOL) negative = positive = (Symbol){0};
      for (int i = 0; i < span / 2; i++) *next++ = negative;
      for (int i = span / 2; i < span; i++) *next++ = positive;
    }
  }
  memset(next, 0, (table->symbols + (1 << SYMBOL_BITS) - next) * sizeof(Symbol));
}

// Components that share a code share its table.
static const HuffmanTable *table_for(HuffmanCode code, bool is_dc, HuffmanTables *tables,
                                     int *count) {
  for (int i = 0; i < *count; i++)
    if (tables->storage[i].code.counts == code.counts) return &tables->storage[i];
  HuffmanTable *table = &tables->storage[(*count)++];
  table->code = code;
  table->is_dc = is_dc;
  if (!number_codes(table)) return NULL;
  list_symbols(table);
  return table;
}

AVX2_BMI HuffmanTables *make_tables(Call *call, const Scan *scan) {
  HuffmanTables *self = call_buffer(call, 1, sizeof(HuffmanTables));
  if (!self) return NULL;
  for (int c = 0, count = 0; c < scan->num_components; c++) {
    self->dc[c] = table_for(scan->components[c].dc, true, self, &count);
    self->ac[c] = self->dc[c] ? table_for(scan->components[c].ac, false, self, &count) : NULL;
    if (!self->ac[c]) return NULL;
  }
  // As in libjpeg, a run that overshoots its block lands on the last coefficient.
  uint8_t slots[STATES_PER_BLOCK];
  for (int k = 0; k < STATES_PER_BLOCK; k++) slots[k] = idct_slot(ZIGZAG[CLAMP(k - 1, 0, 63)]);
  for (int block = 0; block < scan->num_blocks; block++) {
    int next = (block + 1) % scan->num_blocks, first = block * STATES_PER_BLOCK;
    const HuffmanTable *ac = self->ac[scan->component_of[block]],
                       *dc = self->dc[scan->component_of[next]];
    // The state `k` is within the block, and `k + 64` is after its end.
    for (int k = first; k < first + 64; k++) {
      self->table[k] = ac;
      self->table[k + 64] = dc;
      self->base[k] = k;
      self->base[k + 64] = next * STATES_PER_BLOCK;
      self->next_block[k] = 0;
      self->next_block[k + 64] = 64;
    }
    self->table[first] = self->dc[scan->component_of[block]];
    memcpy(self->slot + first, slots, sizeof(slots));
  }
  return self;
}

// While they are built, leaps are numbers: the length, plus 256 times the advance. One addition
// then joins two leaps, and one mask, TOO_FAR, finds a sum that is too long in either byte.
//
// A leap does not know its state, so it cannot tell where a block ends by its 64th coefficient,
// after which the bits mean something else. So a leap of several symbols passes at most MOST_PASSED
// coefficients before any END_OF_BLOCK, and serves only the states up to LAST_FOR_SEVERAL.
typedef uint16_t PackedLeap;
enum { MOST_PASSED = 15, LAST_FOR_SEVERAL = 48 };
enum { TOO_FAR = (63 & ~MOST_PASSED) << 8 | (0xFF & ~LONGEST_LEAP) };

_Static_assert(sizeof(PackedLeap) == sizeof(Leap) && __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
               "a PackedLeap can be read as a Leap");
_Static_assert(!(MOST_PASSED & (MOST_PASSED + 1)) && !(LONGEST_LEAP & (LONGEST_LEAP + 1)),
               "a mask can only test for limits that are one less than a power of two");
_Static_assert(LAST_FOR_SEVERAL + MOST_PASSED < 64, "a block ends only at a leap's last symbol");
_Static_assert(LAST_FOR_SEVERAL + MOST_PASSED + END_OF_BLOCK < STATES_PER_BLOCK,
               "no leap leads out of its block's states");
_Static_assert(LEAP_BITS <= LONGEST_LEAP, "no symbol is joined to one that is too long");

// Lists the leap for each pattern of `width` bits. If `then` is given, more symbols may follow the
// first. The tables for all smaller widths lie in it one after the other, so that the leaps for the
// n bits that the first symbol leaves are at `then + (1 << n)`.
AVX2_BMI static void list_leaps(const HuffmanTable *table, int width, const PackedLeap *then,
                                PackedLeap *restrict out) {
  PackedLeap *end = out + (1 << width);
  for (int length = 1, code = 0; length <= width; length++, code *= 2) {
    for (int left = table->code.counts[length]; left; left--, code++) {
      Symbol first = symbol_of(table, code, length, true);
      PackedLeap alone = first.length > LONGEST_LEAP ? 0 : first.length | first.advance << 8;
      int span = 1 << (width - length);
      if (!then || first.length >= width || first.advance == END_OF_BLOCK) {
        for (int i = 0; i < span; i++) *out++ = alone;
        continue;
      }
      // The magnitude's bits change nothing, so the same leaps repeat for each of their values.
      int patterns = 1 << (width - first.length);
      for (int magnitude = 0; magnitude < span / patterns; magnitude++)
        for (int i = 0; i < patterns; i++) {
          PackedLeap both = alone + then[patterns + i];
          *out++ = both & TOO_FAR ? alone : both;
        }
    }
  }
  memset(out, 0, (end - out) * sizeof(PackedLeap));
}

// A component's leaps: from a block's start, from its early coefficients, and from its late ones.
typedef struct {
  PackedLeap from_dc[1 << LEAP_BITS], several[1 << LEAP_BITS], single[1 << LEAP_BITS];
} Leaps;

AVX2_BMI bool add_leaps(Call *call, const Scan *scan, HuffmanTables *self) {
  Leaps *storage = call_buffer(call, 3, sizeof(Leaps)), *leaps[3];
  if (!storage) return false;
  for (int c = 0; c < scan->num_components; c++) {
    bool as_before = c && self->dc[c] == self->dc[c - 1] && self->ac[c] == self->ac[c - 1];
    leaps[c] = as_before ? leaps[c - 1] : storage + c;
    if (as_before) continue;
    PackedLeap shorter[1 << LEAP_BITS];
    for (int width = 1; width < LEAP_BITS; width++)
      list_leaps(self->ac[c], width, shorter, shorter + (1 << width));
    list_leaps(self->dc[c], LEAP_BITS, shorter, leaps[c]->from_dc);
    list_leaps(self->ac[c], LEAP_BITS, shorter, leaps[c]->several);
    list_leaps(self->ac[c], LEAP_BITS, NULL, leaps[c]->single);
  }
  for (int block = 0; block < scan->num_blocks; block++) {
    const Leaps *current = leaps[scan->component_of[block]];
    const Leaps *next = leaps[scan->component_of[(block + 1) % scan->num_blocks]];
    const Leap **states = self->leaps + block * STATES_PER_BLOCK;
    for (int k = 0; k < 64; k++) {
      const PackedLeap *from_ac = k <= LAST_FOR_SEVERAL ? current->several : current->single;
      states[k] = (const Leap *)(k ? from_ac : current->from_dc);
      states[k + 64] = (const Leap *)next->from_dc;
    }
  }
  return true;
}

#endif
