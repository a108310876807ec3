// Our own decoder for a window of a baseline JPEG. It gives libjpeg-turbo's pixels, bit for bit,
// at the full size and at each reduction.
//
// A JPEG is one chain of Huffman symbols. Each waits for the one before it, and nothing says where
// a block starts, so a plain decoder spends its time waiting, mostly outside the window. Instead:
//
//   unstuff.c  copies the scan without its escapes and restart markers, so that one number, the
//              index of a bit, says where anything is.
//   survey.c   finds a seek point for every eighth MCU of each row, and checks the whole scan.
//              Several scouts start at guessed bits and only log where blocks end. Huffman codes
//              fall into step by themselves, and a log is believed only from where the true chain
//              reaches an MCU that the scout saw start too. So no guess can change the result.
//   cache.c    keeps the seek points under the file's hash (hash.c), which saves the next survey.
//   planes.c   decodes only the window's blocks, from several seek points at once, through idct.h.
//   rgb.c      upsamples and converts colours. resize.c replaces it for `precise=False`.
//
// huffman.c makes the tables with which scouts and decoders take a step without a branch, so that
// the processor can overlap their steps. libjpeg.c reads the header, and decodes whatever a step
// here declines: only libjpeg ever says that a file is damaged.
//
// The inner loops check no bounds. Instead each buffer has room for the furthest that its loop can
// overshoot on any input, and a _Static_assert ties that room to the loop's constants.
//
// Terms of the JPEG standard:
//
//   component    Y, Cb or Cr. Its values are samples. Cb and Cr often have fewer of them than Y.
//   block        8x8 samples of a component, stored as 64 coefficients: the DC, which is their mean
//                and is coded as the change from the block before, and 63 AC in a zigzag order. The
//                IDCT (inverse discrete cosine transform) turns them into samples.
//   MCU          A minimum coded unit: the blocks of all components that cover one patch of pixels.
//   scan         The coded MCUs, row by row. A baseline file usually has only one.
//   interval     The MCUs between two restart markers, at each of which the DC starts again from 0.
//   symbol       A Huffman code, and the magnitude bits after it. It stands for some zeros and one
//                coefficient, or for the end of the block.
//
// Terms of our own:
//
//   window       The rectangle of pixels that is wanted.
//   reduction    The factor, 1, 2, 4 or 8, by which the IDCT shrinks the image.
//   plane        The decoded samples of one component, around the window.
//   decline      To leave a file to libjpeg.
//   state        Which block of an MCU, and which of its coefficients, comes next. See huffman.h.
//   peek         One load of the next bits, which lasts for several steps.
//   seek point   All that it takes to start decoding at an MCU.
//   survey       The pass over the whole scan that finds the seek points. It decodes no AC value.
//   leap         A survey's step, over all the symbols that one look-up shows.
//   chain        The true sequence of symbols, as one reads it from the scan's start.
//   scout        A reader that starts at a guessed bit. Its stretch is the bits that it is to read,
//                and its log lists the bits at which it saw blocks start.
//   run          The MCUs from one seek point to the next, or to a restart or the window's edge.
#pragma once

#include "../render.h"

#if defined(X86_VARIANTS) && defined(TFEXT_JPEG)
#define OWN_DECODER

#define AVX2_BMI __attribute__((target("avx2,bmi,bmi2,pclmul")))
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

enum { MAX_BLOCKS = 10, MCUS_PER_SEEK_POINT = 8 };
enum { MAX_SCAN_BYTES = 1 << 28 };
enum { SLACK = 64 };  // Bytes that loops may touch beyond a buffer's content.
_Static_assert(8LL * (MAX_SCAN_BYTES + SLACK) <= UINT32_MAX, "32 bits can number a scan's bits");

// A Huffman code, as a file states it.
typedef struct {
  const uint8_t *counts;  // How many codes have each length, at [1] to [16].
  const uint8_t *symbols;
} HuffmanCode;

typedef struct {
  int across, down;  // Its blocks in an MCU.
  // The samples that a block becomes: 8x8, 4x4, 2x2 or 1x1, or 1x2 where that one is repeated.
  int block_height, block_width;
  HuffmanCode dc, ac;
  const uint16_t *quantisers;  // Row by row.
} Component;

// These two tell how many samples of a component an MCU has along each axis.
static inline int mcu_height(const Component *self) { return self->down * self->block_height; }
static inline int mcu_width(const Component *self) { return self->across * self->block_width; }

// The one scan of a file: grey, or Y, Cb and Cr.
typedef struct {
  int height, width;  // After the reduction.
  int num_components;
  Component components[3];
  int num_blocks;  // In an MCU.
  uint8_t component_of[MAX_BLOCKS];
  int rows, columns, interval;  // In MCUs. Without restart markers one interval holds them all.
  Bytes file, data;             // The data runs to the file's end.
} Scan;

// The unstuffed scan. Restart interval `i` lies between the bits `bounds[i]` and `bounds[i + 1]`.
// Zeros follow the last.
typedef struct {
  const uint8_t *data;
  const uint32_t *bounds;
  uint32_t size;  // In bits.
} Bits;

// An MCU's first bit, and each component's last DC value before it.
typedef struct __attribute__((packed)) {
  uint32_t bit;
  int16_t dc[3];
} SeekPoint;

static inline int seek_points_per_row(const Scan *scan) {
  return (scan->columns - 1) / MCUS_PER_SEEK_POINT + 1;
}

typedef struct {
  int top, left, bottom, right;
} Box;

// The sample (y, x) is at `origin + y * stride + x`.
typedef struct {
  uint8_t *data;
  int64_t origin, stride;
} Plane;

static inline uint8_t *sample_at(const Plane *plane, int64_t y, int64_t x) {
  return plane->data + (plane->origin + y * plane->stride + x);
}

// These two tell by how many bits to shift a pixel's y or x to get that of its Cb and Cr.
static inline int chroma_shift_y(const Scan *scan) {
  return mcu_height(scan->components) > mcu_height(&scan->components[scan->num_components - 1]);
}
static inline int chroma_shift_x(const Scan *scan) {
  return mcu_width(scan->components) > mcu_width(&scan->components[scan->num_components - 1]);
}

typedef struct HuffmanTables HuffmanTables;

// These decline a file by returning false or NULL, as they do when memory is short. The first runs
// the other four.
bool decode_planes(Call *, const Scan *, Box window, Plane planes[3]);
bool unstuff(Call *, const Scan *, Bits *);
HuffmanTables *make_tables(Call *, const Scan *);
bool survey(Call *, const Scan *, const Bits *, HuffmanTables *, SeekPoint *seek_points);
bool fill_planes(const Scan *, const Bits *, const HuffmanTables *, const SeekPoint *, Box mcus,
                 const Plane *);
// These two return false if memory is short.
bool planes_to_rgb(Call *, const Scan *, const Plane *, Box window, Pixels *);
bool resize_planes(Call *, const Scan *, const Plane *, const RenderPlan *, Pixels *);

#endif
