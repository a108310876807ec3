// Finds the seek points of a scan, and checks that all of it is valid. decoder.h explains how.
#include "huffman.h"

#ifdef OWN_DECODER

enum { SCOUTS = 4 };
enum { MAX_STRETCH = 1 << 17 };  // In bits. It bounds the logs, whatever the file's size.

// The most entries that a scout logs in a stretch. A block takes two bits at least, and a scout
// overshoots by a peek's steps at most, each of which ends one block at most. The rest is for the
// entry of its start, the one that it is writing, and a stretch of an odd length.
#define LOG_ENTRIES(stretch) ((stretch) / 2 + STEPS_PER_PEEK + 3)

// Two numbers in one register, of which four scouts leave none to spare: the index of a bit in the
// low half, and an index into the logs in the high one. A cast to uint32_t gives the first.
typedef uint64_t Cursor;
enum { TO_NEXT_ENTRY = 26 };

_Static_assert((Cursor)END_OF_BLOCK << TO_NEXT_ENTRY == (Cursor)1 << 32,
               "the end of a block moves a cursor on by one entry");
_Static_assert(8LL * (MAX_SCAN_BYTES + SLACK) + MAX_STRETCH <= UINT32_MAX,
               "neither a stretch's end nor a cursor's low half overflows");
_Static_assert((int64_t)SCOUTS * LOG_ENTRIES(MAX_STRETCH) <= INT32_MAX,
               "a cursor's high half can number the entries");
_Static_assert(SCOUTS <= 4, "`run_scouts` has a case for each smaller count");

// A scout logs the bits at which blocks start, on the guess that an MCU starts at its first bit.
typedef struct {
  Cursor cursor;  // At the entry for the block after this one.
  size_t state;
  uint32_t stop;  // It halts from this bit on. 0 once it has met a bad code.
  uint32_t end, first_entry;
} Scout;

// The true chain of symbols, from the scan's start.
typedef struct {
  const Scan *scan;
  const Bits *bits;
  const HuffmanTables *tables;
  SeekPoint here, *seek_points;
  int column, mcus_left, left_in_interval;
  const uint32_t *bound;  // The end of this interval.
} Chain;

// Takes one step over the top bits of `*ahead`. At a bad code it stays put and returns false.
//
// Whether a block ends here cannot be predicted, so no branch asks. Each step writes its bit to the
// current entry, and the state's END_OF_BLOCK bit, shifted into the cursor's high half, moves on to
// the next entry. So an entry is left with the bit at which a block ended.
AVX2_BMI INLINE bool take_leap(const HuffmanTables *tables, const uint8_t *data, uint32_t *logs,
                               Cursor *cursor, size_t *state, uint64_t *ahead) {
  const Leap *known = &tables->leaps[*state][*ahead >> (64 - LEAP_BITS)];
  size_t length = known->length, advance = known->advance;
  *ahead <<= length;
  if (UNLIKELY(!length)) {
    Symbol symbol = long_symbol(tables->table[*state], peek(data, *cursor));
    if (!symbol.length) return false;
    length = symbol.length;
    advance = symbol.advance;
    *ahead = peek(data, *cursor + length);
  }
  *state = tables->base[*state] + advance;
  *cursor += length;
  logs[*cursor >> 32] = (uint32_t)*cursor;
  *cursor += (Cursor)(*state & END_OF_BLOCK) << TO_NEXT_ENTRY;
  return true;
}

// Runs so many scouts side by side, until one halts. A scout's step waits for its last one, and the
// processor fills that time with the others'. `count` is a constant wherever this is inlined, so
// the loops unroll and the arrays become registers.
AVX2_BMI INLINE void run_together(const Chain *chain, Scout **scouts, const int count,
                                  uint32_t *logs) {
  const HuffmanTables *tables = chain->tables;
  const uint8_t *data = chain->bits->data;
  Cursor cursors[SCOUTS];
  size_t states[SCOUTS];
  uint64_t ahead[SCOUTS];
  UNROLLED for (int i = 0; i < count; i++) {
    cursors[i] = scouts[i]->cursor;
    states[i] = scouts[i]->state;
  }
  for (;;) {
    UNROLLED for (int i = 0; i < count; i++) {
      if (UNLIKELY((uint32_t)cursors[i] >= scouts[i]->stop)) goto halt;
      ahead[i] = peek(data, cursors[i]);
    }
    UNROLLED for (int step = 0; step < STEPS_PER_PEEK; step++)
      UNROLLED for (int i = 0; i < count; i++)
        if (!take_leap(tables, data, logs, &cursors[i], &states[i], &ahead[i])) scouts[i]->stop = 0;
  }
halt:
  UNROLLED for (int i = 0; i < count; i++) {
    scouts[i]->cursor = cursors[i];
    scouts[i]->state = states[i];
  }
}

static void start_at(uint32_t bit, Scout *scout, uint32_t *logs) {
  logs[scout->first_entry] = bit;
  scout->cursor = (Cursor)(scout->first_entry + 1) << 32 | bit;
  scout->state = 0;
  scout->stop = scout->end;
}

AVX2_BMI static void run_scouts(const Chain *chain, Scout *scouts, int count, uint32_t *logs) {
  Scout *running[SCOUTS];
  for (int i = 0; i < count; i++) running[i] = &scouts[i];
  while (count) {
    switch (count) {
      case 1: run_together(chain, running, 1, logs); break;
      case 2: run_together(chain, running, 2, logs); break;
      case 3: run_together(chain, running, 3, logs); break;
      default: run_together(chain, running, SCOUTS, logs);
    }
    for (int i = count - 1; i >= 0; i--) {
      // A bad code shows that the guess was wrong, unless it is the padding of an interval.
      uint32_t bit = running[i]->cursor;
      if (!running[i]->stop && bit + 8 < running[i]->end) start_at(bit + 8, running[i], logs);
      if ((uint32_t)running[i]->cursor >= running[i]->stop) running[i] = running[--count];
    }
  }
}

// Logs the chain's next MCU with no scout's help.
AVX2_BMI static bool walk_mcu(const Chain *chain, uint32_t *log) {
  Cursor cursor = (Cursor)1 << 32 | chain->here.bit;
  log[0] = chain->here.bit;
  for (size_t state = 0; (int)(cursor >> 32) <= chain->scan->num_blocks;) {
    if ((uint32_t)cursor >= *chain->bound) return false;
    uint64_t ahead = peek(chain->bits->data, cursor);
    if (!take_leap(chain->tables, chain->bits->data, log, &cursor, &state, &ahead)) return false;
  }
  return true;
}

// Takes the chain over an MCU whose blocks start at these bits, each with its change of DC. Returns
// false if the MCU does not end where its interval allows.
AVX2_BMI INLINE bool pass_mcu(Chain *self, const uint32_t *starts) {
  const Scan *scan = self->scan;
  if (self->column % MCUS_PER_SEEK_POINT == 0) *self->seek_points++ = self->here;
  if (++self->column == scan->columns) self->column = 0;
  for (int c = 0; c < scan->num_components; c++) {
    const HuffmanTable *table = self->tables->dc[c];
    int dc = self->here.dc[c];
    for (int left = scan->components[c].across * scan->components[c].down; left; left--) {
      uint64_t bits = peek(self->bits->data, *starts++);
      Symbol symbol = table->symbols[bits >> (64 - SYMBOL_BITS)];
      dc += value_of(UNLIKELY(!symbol.length) ? long_symbol(table, bits) : symbol, bits);
    }
    self->here.dc[c] = dc;
  }
  uint32_t end = self->here.bit = *starts;
  if (!--self->mcus_left) return end <= *self->bound;
  if (--self->left_in_interval) return end < *self->bound;
  self->here = (SeekPoint){.bit = *self->bound++};
  self->left_in_interval = scan->interval;
  // Only padding may precede a restart. If the MCU ends after it, the difference wraps around.
  return self->here.bit - end < 8;
}

// Takes the chain through a scout's stretch: by its log where the two are in step.
//
// The scout saw MCUs start at every `blocks`th entry. If one of those is the chain's own bit, both
// read the same bits from the same state, and so the log is true from there. An entry is too late
// if the log does not hold its whole MCU.
AVX2_BMI static bool follow_scout(Chain *chain, const Scout *scout, const uint32_t *logs) {
  int blocks = chain->scan->num_blocks;
  int64_t entry = scout->first_entry, too_late = (int64_t)(scout->cursor >> 32) - blocks;
  while (chain->mcus_left && chain->here.bit < scout->end) {
    while (entry < too_late && logs[entry] < chain->here.bit) entry += blocks;
    uint32_t walked[MAX_BLOCKS + 1];
    bool in_step = entry < too_late && logs[entry] == chain->here.bit;
    if (!in_step && !walk_mcu(chain, walked)) return false;
    if (!pass_mcu(chain, in_step ? logs + entry : walked)) return false;
  }
  return true;
}

AVX2_BMI bool survey(Call *call, const Scan *scan, const Bits *bits, HuffmanTables *tables,
                     SeekPoint *seek_points) {
  uint32_t entries = LOG_ENTRIES(MIN(bits->size / SCOUTS + 1, MAX_STRETCH));
  uint32_t *logs = call_buffer(call, SCOUTS * entries, sizeof(uint32_t));
  if (!logs || !add_leaps(call, scan, tables)) return false;
  Chain chain = {scan,
                 bits,
                 tables,
                 .seek_points = seek_points,
                 .mcus_left = scan->rows * scan->columns,
                 .left_in_interval = scan->interval,
                 .bound = bits->bounds + 1};
  while (chain.mcus_left) {
    // Stretches are equal, but end at a restart, where the next scout has no need to guess.
    uint32_t from = chain.here.bit, left = bits->size - from;
    uint32_t rounds = left / (SCOUTS * MAX_STRETCH) + 1, stretch = left / (SCOUTS * rounds) + 1;
    Scout scouts[SCOUTS];
    int count = 0;
    for (const uint32_t *bound = chain.bound; count < SCOUTS && from < bits->size; count++) {
      scouts[count] = (Scout){.end = MIN(from + stretch, *bound), .first_entry = count * entries};
      start_at(from, &scouts[count], logs);
      from = scouts[count].end;
      if (from == *bound) bound++;
    }
    run_scouts(&chain, scouts, count, logs);
    for (int i = 0; i < count; i++)
      if (!follow_scout(&chain, &scouts[i], logs)) return false;
  }
  return true;
}

#endif
