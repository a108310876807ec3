// Decodes the blocks of a window into planes of samples. A run is the MCUs from one seek point to
// the next, or to a restart or the window's edge. Several runs are decoded side by side. They are
// short, so that their coefficients stay in the first-level cache.
#include "huffman.h"

#ifdef OWN_DECODER
#include "idct.h"

enum { STREAMS = 3 };

typedef struct {
  int row, column, count;  // In MCUs.
  SeekPoint seek_point;    // The bit moves on as it is decoded.
  size_t state;
  int16_t *block, *end;
  Block *blocks;  // All zeros between runs. A stream overshoots by less than a peek's steps.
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
  run->seek_point = past_seek_point ? (SeekPoint){.bit = self->bits->bounds[mcu / scan->interval]}
                                    : self->seek_points[self->row * seek_points_per_row(scan) +
                                                        self->column / MCUS_PER_SEEK_POINT];
  run->state = 0;
  run->block = (int16_t *)run->blocks;
  run->end = run->block + 64 * run->count * scan->num_blocks;
  self->column += run->count;
  return true;
}

// Reads ahead again. The bits ahead end in a 1, whose position tells how many have been taken since
// the last refill.
AVX2_BMI INLINE uint64_t refill(const Bits *bits, Run *run, uint64_t ahead) {
  run->seek_point.bit = MIN(run->seek_point.bit + __builtin_ctzll(ahead), bits->size);
  return peek(bits->data, run->seek_point.bit) | 1;
}

// Decodes so many runs side by side, until one is complete.
AVX2_BMI INLINE void decode_together(const WindowDecoder *self, Run *runs, const int count) {
  const HuffmanTables *tables = self->tables;
  const Bits bits = *self->bits;
  uint64_t ahead[STREAMS];
  size_t states[STREAMS];
  int16_t *blocks[STREAMS];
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
    default: decode_together(self, runs, STREAMS);
  }
}

// Adds up a complete run's DC differences, and transforms those of its blocks that are in the
// window.
AVX2_BMI __attribute__((noinline)) static void finish_run(WindowDecoder *self, Run *run) {
  const Scan *scan = self->scan;
  int skipped = MAX(self->mcus.left - run->column, 0), step = scan->num_blocks;
  Block *first = run->blocks;
  __m256i magnitudes = self->magnitudes;
  for (int c = 0; c < scan->num_components; c++) {
    const int across = scan->components[c].across, down = scan->components[c].down;
    int16_t dc = run->seek_point.dc[c];
    for (int mcu = 0; mcu < run->count; mcu++)
      for (int i = 0; i < across * down; i++) {
        int16_t *coefficients = (int16_t *)&first[mcu * step + i];
        dc = *coefficients += dc;
      }
    const int64_t stride = self->planes[c].stride;
    for (int i = 0; i < across * down && skipped < run->count; i++) {
      uint8_t *out = sample_at(&self->planes[c], 8 * (run->row * down + i / across),
                               8 * ((run->column + skipped) * across + i % across));
      for (int mcu = skipped; mcu < run->count; mcu++, out += 8 * across)
        idct(&first[mcu * step + i], &self->quantisers[c], out, stride, &magnitudes);
    }
    first += across * down;
  }
  self->magnitudes = magnitudes;
  memset(run->blocks, 0, (run->count * step + STEPS_PER_PEEK) * sizeof(Block));
}

AVX2_BMI bool fill_planes(const Scan *scan, const Bits *bits, const HuffmanTables *tables,
                          const SeekPoint *seek_points, Box mcus, const Plane *planes) {
  WindowDecoder self = {
      scan, bits, tables, seek_points, planes, mcus, .row = mcus.top - 1, .column = mcus.right};
  for (int c = 0; c < scan->num_components; c++)
    for (int i = 0; i < 64; i++)
      ((int16_t *)&self.quantisers[c])[idct_slot(i)] = scan->components[c].quantisers[i];
  Block buffers[STREAMS][MCUS_PER_SEEK_POINT * MAX_BLOCKS + STEPS_PER_PEEK] = {0};
  Run runs[STREAMS];
  int count = 0;
  for (; count < STREAMS; count++) {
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
