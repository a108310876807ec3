// Our own decoder for a window of a baseline JPEG. It gives libjpeg-turbo's pixels, bit for bit.
//
// A JPEG is one chain of Huffman symbols. Each waits for the one before it, and nothing says where
// a block starts, so a plain decoder spends its time waiting, mostly outside the window. Instead:
//
//   unstuff.c  copies the scan without its escapes and restart markers, so that a place is a bit.
//   survey.c   finds the place of every eighth MCU of each row, and that the whole scan is sound.
//              Several scouts start at guessed bits and only log where blocks end. Huffman codes
//              fall into step by themselves, and a log is believed only from where the true chain
//              reaches an MCU that the scout saw start too. So no guess can change the result.
//   memory.c   keeps those places under the file's hash (hash.c), which spares the next survey.
//   planes.c   decodes the window's blocks alone, from several places at once, through idct.h.
//   rgb.c      upsamples and converts colours. resize.c stands in for it where that may be less exact.
//
// huffman.c makes the tables with which scouts and decoders take a step without a branch, so that
// the processor can overlap their steps. libjpeg.c reads the header, and decodes whatever a step
// here declines: only libjpeg ever says that a file is damaged.
#pragma once

#include "../render.h"

#if defined(X86_VARIANTS) && defined(TFEXT_JPEG)
#define OWN_DECODER

#define MODERN __attribute__((target("avx2,bmi,bmi2,pclmul")))
#define RARELY(condition) __builtin_expect(!!(condition), 0)

enum { MAX_BLOCKS = 10, MCUS_A_PLACE = 8 };
enum { SLACK = 64 };  // Bytes that vector loops may touch beyond a buffer's content.

// A Huffman code, as a file states it.
typedef struct {
  const uint8_t *counts;  // Of the codes of each length, at [1] to [16].
  const uint8_t *symbols;
} Code;

typedef struct {
  int across, down;  // Its blocks in an MCU.
  Code dc, ac;
  const uint16_t *quantisers;  // Row by row.
} Component;

// Grey, or Y, Cb and Cr. An MCU is the blocks of all components that cover one patch of pixels.
typedef struct {
  int height, width, num_components;
  Component components[3];
  int num_blocks;  // In an MCU.
  uint8_t component_of[MAX_BLOCKS];
  int rows, columns, interval;  // In MCUs. Without restart markers one interval holds them all.
  Bytes file, data;             // The data runs to the file's end.
} Scan;

// Interval `i` lies between the bits `bounds[i]` and `bounds[i + 1]`. Zeros follow the last.
typedef struct {
  const uint8_t *data;
  const uint32_t *bounds;
  uint32_t size;  // In bits.
} Bits;

// What it takes to start decoding at an MCU.
typedef struct __attribute__((packed)) {
  uint32_t bit;
  int16_t dc[3];
} Place;

static inline int places_a_row(const Scan *scan) { return (scan->columns - 1) / MCUS_A_PLACE + 1; }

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

// By how many bits to shift a pixel's y or x for that of its Cb and Cr.
static inline int chroma_shift_y(const Scan *scan) {
  return scan->components[0].down > scan->components[scan->num_components - 1].down;
}
static inline int chroma_shift_x(const Scan *scan) {
  return scan->components[0].across > scan->components[scan->num_components - 1].across;
}

typedef struct Tables Tables;

// Each of these declines with false or NULL, also when memory is short.
bool decode_planes(Call *, const Scan *, Box window, Plane planes[3]);  // decoder.c, by the next:
bool unstuff(Call *, const Scan *, Bits *);
Tables *make_tables(Call *, const Scan *);
bool survey(Call *, const Scan *, const Bits *, Tables *, Place *places);
bool fill_planes(const Scan *, const Bits *, const Tables *, const Place *, Box mcus, const Plane *);
bool planes_to_rgb(Call *, const Scan *, const Plane *, Box window, Pixels *);
bool resize_planes(Call *, const Scan *, const Plane *, const Plan *, Pixels *);

#endif
