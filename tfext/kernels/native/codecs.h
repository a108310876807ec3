// Image files. A step here returns NULL or what is wrong with the file, to follow its name.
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

// As codecs.py packs it.
typedef struct {
  int32_t channels;   // 0 for the file's own.
  int32_t stored;     // Wants the numbers in the file, with no colour converted.
  int32_t wide;       // Wants uint16.
  int32_t reduction;  // Of a JPEG: 1, 2, 4 or 8.
  int32_t flattens, background[3];
  int32_t may_resize;  // Lets the decoder resize before it converts colours. SavedModels may lack it.
} Wanted;

static inline uint32_t big_endian(const uint8_t *bytes, int count) {
  uint32_t value = 0;
  while (count--) value = value << 8 | *bytes++;
  return value;
}

// header.c. Of a file that is left to Pillow, only the format is known.
const char *read_header(Bytes file, Header *);
// Steps through a PNG file's whole chunks, from `*at`.
bool next_chunk(Bytes file, size_t *at, const uint8_t **name, Bytes *content);

// Each decoder gives grey or RGB, with or without alpha, as uint8 or uint16.
// jpeg/: only the part that the plan reads. Damage that leaves a picture sets `warning`.
const char *decode_jpeg(Call *, Bytes file, const Header *, const Wanted *, Plan *,
                        Pixels *part, const char **warning);
// png.c: only the first `rows` are sure to be right.
const char *decode_png(Call *, Bytes file, const Wanted *, int64_t rows, Pixels *whole);
// pillow.c: without `wanted`, only the header.
const char *ask_pillow(Call *, Bytes file, const Wanted *wanted, Header *, Pixels *whole);

// convert.c: to so many channels and the wanted depth. It returns false when memory is short.
bool convert_pixels(Call *, Pixels *, int channels, const Wanted *);

// inflate.c: libdeflate. It gives how many bytes a zlib stream holds, or -1.
int64_t inflate_zlib(Bytes packed, void *out, size_t room);
uint32_t png_checksum(const uint8_t *data, size_t size);
bool has_deflate(void);
enum { MAX_INFLATION = 1032 };  // No deflate stream holds more bytes for each of its own.
