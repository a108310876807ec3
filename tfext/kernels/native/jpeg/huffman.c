// Builds the tables of the state machine that huffman.h describes.
#include "huffman.h"

#ifdef OWN_DECODER
#include "idct.h"

static const uint8_t ZIGZAG[64] = {0,  1,  8,  16, 9,  2,  3,  10, 17, 24, 32, 25, 18, 11, 4,  5,
                                   12, 19, 26, 33, 40, 48, 41, 34, 27, 20, 13, 6,  7,  14, 21, 28,
                                   35, 42, 49, 56, 57, 50, 43, 36, 29, 22, 15, 23, 30, 37, 44, 51,
                                   58, 59, 52, 45, 38, 31, 39, 46, 53, 60, 61, 54, 47, 55, 62, 63};

// A file's symbol holds a run of zeros in its high half, and the magnitude's bits in its low one.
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
  int length = 1, top = bits >> 48;
  for (int shorter = 1; shorter <= 16; shorter++) length += top >= table->limits[shorter];
  if (length > 16) return (Symbol){0};
  return symbol_of(table, top >> (16 - length), length, bits << length >> 63);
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

// Fills in the symbol for each pattern of SYMBOL_BITS bits.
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

// While they are built, leaps are numbers, so that two can be added: the length, plus 256 times the
// advance. A leap of several symbols passes fewer than 16 coefficients before any END_OF_BLOCK. So
// from the states up to LAST_FOR_SEVERAL it cannot run past the 64th.
typedef uint16_t PackedLeap;
enum { TOO_FAR = 0x3000 | (0xFF & ~LONGEST_LEAP), LAST_FOR_SEVERAL = 48 };

// Lists the leap for each pattern of `width` bits. If `then` is given, more symbols may follow the
// first: the leaps for the n bits that it leaves are at `then + (1 << n)`.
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
