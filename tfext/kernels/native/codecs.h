// Decodes image files. A function here returns NULL, or a message that says what is wrong with the
// file and is worded to follow its name.
#pragma once

#include "render.h"

extern const char DAMAGED[], DAMAGED_HEADER[];

typedef enum { JPEG, PNG, OTHER } Format;  // Pillow reads the others.

typedef struct {
  Format format;
  int32_t height, width;  // As stored.
  int32_t orientation;
  int32_t channels;  // The file's own: 1, 3 or 4.
} Header;

// The options of TfextDecode, as codecs.py packs them.
typedef struct {
  int32_t channels;   // 0 for the file's own.
  int32_t stored;     // Whether to give the numbers in the file, with no colour converted.
  int32_t wide;       // Whether to give uint16.
  int32_t reduction;  // The factor by which to shrink a JPEG: 1, 2, 4 or 8.
  int32_t flattens;   // Whether to put `background` behind transparent pixels.
  int32_t background[3];
  int32_t may_resize;  // Whether a JPEG may be resized as YCbCr. SavedModels may lack this field.
} DecodeOptions;

static inline uint32_t big_endian(const uint8_t *bytes, int count) {
  uint32_t value = 0;
  while (count--) value = value << 8 | *bytes++;
  return value;
}

// These two are in decode.c. A `reduction` other than 0 replaces the packed one.
const char *unpack_options(const Tensor *packed, int32_t reduction, DecodeOptions *);
// Plans `plan->view`, and decodes the `part` of the file that it reads.
const char *decode_part(Call *, Bytes file, const DecodeOptions *, RenderPlan *plan, Pixels *part,
                        const char **warning);

// In header.c. For a file that is left to Pillow, only the format is set. An orientation of 0 means
// that only Pillow can tell it.
const char *read_header(Bytes file, Header *);
// Tells whether a file cannot hold the pixels that it declares, so that a large false size is
// refused before it costs memory.
bool is_too_short(Bytes file, const Header *);
// Reads the PNG chunk at `*offset`, and moves past it. False at IEND, or if the chunk is cut short.
bool next_chunk(Bytes file, size_t *offset, const uint8_t **name, Bytes *content);

// Each of these three decoders gives grey or RGB, with or without alpha, as uint8 or uint16.
//
// In jpeg/. It decodes only the part that the plan reads. Damage that still leaves an image sets
// `warning`. If it resizes too, it changes the plan to match.
const char *decode_jpeg(Call *, Bytes file, const Header *, const DecodeOptions *, RenderPlan *,
                        Pixels *part, const char **warning);
// In png.c. Only the first `rows` are sure to be right.
const char *decode_png(Call *, Bytes file, const DecodeOptions *, int64_t rows, Pixels *whole);
// In pillow.c. If `options` is NULL, it reads only the header.
const char *decode_with_pillow(Call *, Bytes file, const DecodeOptions *options, Header *,
                               Pixels *whole);

// In convert.c. Converts to so many channels and the wanted depth. False if memory is short.
bool convert_pixels(Call *, Pixels *, int channels, const DecodeOptions *);

// In inflate.c. Returns how many bytes the zlib stream held, or why it cannot tell.
enum { DAMAGED_OR_TOO_LONG = -1, NO_MEMORY_TO_INFLATE = -2 };
int64_t inflate_zlib(Bytes compressed, void *out, size_t room);
uint32_t png_checksum(const uint8_t *data, size_t size);
bool has_deflate(void);
enum { MAX_INFLATION = 1032 };  // No deflate stream holds more bytes for each of its own.
