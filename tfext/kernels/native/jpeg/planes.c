// Decodes the blocks of a window into planes of samples. Several runs are decoded side by side.
// They are short, so that their coefficients stay in the first-level cache.
#include "huffman.h"

#ifdef OWN_DECODER
#include "idct.h"

enum { RUNS_AT_ONCE = 3 };
// A run's end is looked for only once a peek, and each step may end a block. So a run may overshoot
// into so many more blocks, whose values are thrown away.
enum { SPARE_BLOCKS = STEPS_PER_PEEK };

_Static_assert(RUNS_AT_ONCE <= 3, "`decode_some` has a case for each smaller count");
_Static_assert(sizeof(Block) == 64 * sizeof(int16_t), "`slot` and `next_block` count in a Block");
_Static_assert(PEEK_BITS < 64 && LONGEST_LONG_SYMBOL <= PEEK_BITS,
               "the 1 that `refill` adds is never read as data, and never shifted out");

typedef struct {
  int row, column, count;  // In MCUs.
  SeekPoint seek_point;    // The bit moves on as it is decoded.
  size_t state;
  int16_t *block, *end;
  Block *blocks;  // All zeros between runs, so only the other coefficients need writing.
} Run;

typedef struct {
  const Scan *scan;
  const Bits *bits;
  const HuffmanTables *tables;
  const SeekPoint *seek_points;
  const Plane *planes;
  Box mcus;
  int row, column;  // Where the next run starts.
  Block quantisers[3];
  __m256i magnitudes;
} WindowDecoder;

// Sets up the window's next run, and tells whether there was one.
static bool start_run(WindowDecoder *self, Run *run) {
  const Scan *scan = self->scan;
  if (self->column >= self->mcus.right) {
    self->row++;
    self->column = self->mcus.left / MCUS_PER_SEEK_POINT * MCUS_PER_SEEK_POINT;
  }
  if (self->row >= self->mcus.bottom) return false;
  int mcu = self->row * scan->columns + self->column;
  int past_seek_point = self->column % MCUS_PER_SEEK_POINT;
  run->row = self->row;
  run->column = self->column;
  run->count = MIN(MCUS_PER_SEEK_POINT - past_seek_point, scan->interval - mcu % scan->interval);
  run->count = MIN(run->count, self->mcus.right - self->column);
  // A run that does not start at a seek point starts at a restart.
  run->seek_point = past_seek_point ? (SeekPoint){.bit = self->bits->bounds[mcu / scan->interval]}
                                    : self->seek_points[self->row * seek_points_per_row(scan) +
                                                        self->column / MCUS_PER_SEEK_POINT];
  run->state = 0;
  run->block = (int16_t *)run->blocks;
  run->end = run->block + 64 * run->count * scan->num_blocks;
  self->column += run->count;
  return true;
}

// Returns the run's next bits, and brings its seek point up to date.
//
// Steps do not count the bits that they take. They only shift `ahead` to the left. Its lowest bit
// is set to 1 here, so at the next refill the number of zeros below that 1 is the count. An `ahead`
// of 1 says that none were taken. A run that overshoots stays at the scan's end.
AVX2_BMI INLINE uint64_t refill(const Bits *bits, Run *run, uint64_t ahead) {
  run->seek_point.bit = MIN(run->seek_point.bit + __builtin_ctzll(ahead), bits->size);
  return peek(bits->data, run->seek_point.bit) | 1;
}

// Decodes so many runs side by side, until one is complete. As in survey.c, `count` is a constant.
//
// Every symbol takes the same steps, with no branch. Its value is stored in the slot of the new
// state. The end of a block has the value 0, and the slot of the last coefficient, which is still
// 0.
AVX2_BMI INLINE void decode_together(const WindowDecoder *self, Run *runs, const int count) {
  const HuffmanTables *tables = self->tables;
  const Bits bits = *self->bits;
  uint64_t ahead[RUNS_AT_ONCE];
  size_t states[RUNS_AT_ONCE];
  int16_t *blocks[RUNS_AT_ONCE];
  UNROLLED for (int i = 0; i < count; i++) {
    ahead[i] = 1;
    states[i] = runs[i].state;
    blocks[i] = runs[i].block;
  }
  for (;;) {
    UNROLLED for (int i = 0; i < count; i++)
      ahead[i] = refill(&bits, &runs[i], ahead[i]);
    UNROLLED for (int i = 0; i < count; i++)
      if (UNLIKELY(blocks[i] >= runs[i].end)) goto complete;
    UNROLLED for (int step = 0; step < STEPS_PER_PEEK; step++)
      UNROLLED for (int i = 0; i < count; i++) {
        const HuffmanTable *table = tables->table[states[i]];
        const Symbol *known = &table->symbols[ahead[i] >> (64 - SYMBOL_BITS)];
        size_t advance = known->advance;
        int16_t value;
        if (UNLIKELY(!known->length)) {
          ahead[i] = refill(&bits, &runs[i], ahead[i]);
          Symbol symbol = long_symbol(table, ahead[i]);
          // The survey met no bad code, so one can only lie past the run's end.
          value = value_of(symbol, ahead[i]);
          advance = symbol.length ? symbol.advance : END_OF_BLOCK;
          ahead[i] = refill(&bits, &runs[i], ahead[i] << symbol.length);
        } else {
          value = value_of(*known, ahead[i]);
          ahead[i] <<= known->length;
        }
        states[i] = tables->base[states[i]] + advance;
        blocks[i][tables->slot[states[i]]] = value;
        blocks[i] += tables->next_block[states[i]];
      }
  }
complete:
  UNROLLED for (int i = 0; i < count; i++) {
    runs[i].state = states[i];
    runs[i].block = blocks[i];
  }
}

AVX2_BMI __attribute__((noinline)) static void decode_some(const WindowDecoder *self, Run *runs,
                                                           int count) {
  switch (count) {
    case 1: decode_together(self, runs, 1); break;
    case 2: decode_together(self, runs, 2); break;
    default: decode_together(self, runs, RUNS_AT_ONCE);
  }
}

// Transforms `count` blocks that lie `step` apart, into samples that lie side by side.
AVX2_BMI INLINE void transform_blocks(const Component *component, const Block *block, int step,
                                      int count, const Block *quantisers, uint8_t *out,
                                      int64_t stride, __m256i *magnitudes) {
#define FOR_EACH_BLOCK for (; count > 0; count--, block += step, out += out_step)
  const int out_step = mcu_width(component), width = component->block_width;
  switch (component->block_height) {
    case 8: FOR_EACH_BLOCK idct(block, quantisers, 8, out, stride, magnitudes); break;
    case 4: FOR_EACH_BLOCK idct(block, quantisers, 4, out, stride, magnitudes); break;
    case 2: FOR_EACH_BLOCK idct(block, quantisers, 2, out, stride, magnitudes); break;
    default: FOR_EACH_BLOCK out[0] = out[width - 1] = mean_of(block, quantisers, magnitudes);
  }
}

// Adds up a complete run's DC differences, and transforms those of its blocks that are in the
// window.
AVX2_BMI __attribute__((noinline)) static void finish_run(WindowDecoder *self, Run *run) {
  const Scan *scan = self->scan;
  // A run starts at a seek point, so its first MCUs may lie left of the window.
  int skipped = MAX(self->mcus.left - run->column, 0), step = scan->num_blocks;
  Block *first = run->blocks;
  __m256i magnitudes = self->magnitudes;
  for (int c = 0; c < scan->num_components; c++) {
    const Component *component = &scan->components[c];
    const int across = component->across, down = component->down;
    int16_t dc = run->seek_point.dc[c];
    for (int mcu = 0; mcu < run->count; mcu++)
      for (int i = 0; i < across * down; i++) {
        int16_t *coefficients = (int16_t *)&first[mcu * step + i];
        dc = *coefficients += dc;
      }
    const Plane *plane = &self->planes[c];
    for (int i = 0; i < across * down && skipped < run->count; i++) {
      int y = (run->row * down + i / across) * component->block_height;
      int x = ((run->column + skipped) * across + i % across) * component->block_width;
      transform_blocks(component, first + skipped * step + i, step, run->count - skipped,
                       &self->quantisers[c], sample_at(plane, y, x), plane->stride, &magnitudes);
    }
    first += across * down;
  }
  self->magnitudes = magnitudes;
  memset(run->blocks, 0, (run->count * step + SPARE_BLOCKS) * sizeof(Block));
}

AVX2_BMI bool fill_planes(const Scan *scan, const Bits *bits, const HuffmanTables *tables,
                          const SeekPoint *seek_points, Box mcus, const Plane *planes) {
  WindowDecoder self = {
      scan, bits, tables, seek_points, planes, mcus, .row = mcus.top - 1, .column = mcus.right};
  for (int c = 0; c < scan->num_components; c++)
    for (int i = 0; i < 64; i++)
      ((int16_t *)&self.quantisers[c])[idct_slot(i)] = scan->components[c].quantisers[i];
  Block buffers[RUNS_AT_ONCE][MCUS_PER_SEEK_POINT * MAX_BLOCKS + SPARE_BLOCKS] = {0};
  Run runs[RUNS_AT_ONCE];
  int count = 0;
  for (; count < RUNS_AT_ONCE; count++) {
    runs[count].blocks = buffers[count];
    if (!start_run(&self, &runs[count])) break;
  }
  while (count) {
    decode_some(&self, runs, count);
    for (int i = count - 1; i >= 0; i--) {
      if (runs[i].block < runs[i].end) continue;
      finish_run(&self, &runs[i]);
      if (!start_run(&self, &runs[i])) runs[i] = runs[--count];
    }
  }
  return !is_extreme(self.magnitudes);
}

#endif
