// Our own decoder for a window of a baseline JPEG. It gives libjpeg-turbo's pixels, bit for bit.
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
#pragma once

#include "../render.h"

#if defined(X86_VARIANTS) && defined(TFEXT_JPEG)
#define OWN_DECODER

#define AVX2_BMI __attribute__((target("avx2,bmi,bmi2,pclmul")))
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

enum { MAX_BLOCKS = 10, MCUS_PER_SEEK_POINT = 8 };
enum { SLACK = 64 };  // Bytes that vector loops may touch beyond a buffer's content.

// A Huffman code, as a file states it.
typedef struct {
  const uint8_t *counts;  // How many codes have each length, at [1] to [16].
  const uint8_t *symbols;
} HuffmanCode;

typedef struct {
  int across, down;  // Its blocks in an MCU.
  HuffmanCode dc, ac;
  const uint16_t *quantisers;  // Row by row.
} Component;

// The one scan of a file: grey, or Y, Cb and Cr. An MCU (minimum coded unit) is the blocks of all
// components that cover one patch of pixels.
typedef struct {
  int height, width, num_components;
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

// All that it takes to start decoding at an MCU: its first bit, and each component's last DC value.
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

// The samples of a component around the window. (y, x) is at `origin + y * stride + x`.
typedef struct {
  uint8_t *data;
  int64_t origin, stride;
} Plane;

static inline uint8_t *sample_at(const Plane *plane, int64_t y, int64_t x) {
  return plane->data + (plane->origin + y * plane->stride + x);
}

// These two tell by how many bits to shift a pixel's y or x to get that of its Cb and Cr.
static inline int chroma_shift_y(const Scan *scan) {
  return scan->components[0].down > scan->components[scan->num_components - 1].down;
}
static inline int chroma_shift_x(const Scan *scan) {
  return scan->components[0].across > scan->components[scan->num_components - 1].across;
}

typedef struct HuffmanTables HuffmanTables;

// Each of these declines a file by returning false or NULL, as it does when memory is short.
// `decode_planes` runs the four after it.
bool decode_planes(Call *, const Scan *, Box window, Plane planes[3]);
bool unstuff(Call *, const Scan *, Bits *);
HuffmanTables *make_tables(Call *, const Scan *);
bool survey(Call *, const Scan *, const Bits *, HuffmanTables *, SeekPoint *seek_points);
bool fill_planes(const Scan *, const Bits *, const HuffmanTables *, const SeekPoint *, Box mcus,
                 const Plane *);
bool planes_to_rgb(Call *, const Scan *, const Plane *, Box window, Pixels *);
bool resize_planes(Call *, const Scan *, const Plane *, const RenderPlan *, Pixels *);

#endif
