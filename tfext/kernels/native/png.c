// Decodes PNG files of every kind. libdeflate decompresses them, and the rest is here.
#include <string.h>

#include "codecs.h"

enum { GREY = 0, RGB = 2, PALETTE = 3, GREY_ALPHA = 4, RGBA = 6 };
enum { FILTER_NONE, FILTER_SUB, FILTER_UP, FILTER_AVERAGE, FILTER_PAETH };
// A pixel is handled as 8 bytes, whatever its size, so rows need room after them.
enum { SLACK = 16, MAX_SURPLUS = 4096 };

typedef struct {
  int64_t width, height;
  int depth, colour_type, samples, interlaced;
  Bytes palette, transparency, compressed;
} Png;

// The pixels of one pass of Adam7, or of a file that is not interlaced.
typedef struct {
  int64_t x, y, step_x, step_y, width, height, row_bytes;
} Pass;

// Checks the chunks that matter, and joins the compressed pixels into `png->compressed`.
static const char *read_chunks(Call *call, Bytes file, Png *png) {
  size_t offset = 8;
  const uint8_t *name;
  uint8_t *compressed = call_buffer(call, file.size, 1);
  REQUIRE(compressed, OUT_OF_MEMORY);
  *png = (Png){.compressed.data = compressed};
  for (Bytes content; next_chunk(file, &offset, &name, &content);) {
    if (!memcmp(name, "IDAT", 4)) {  // The stream has a checksum of its own.
      memcpy(compressed + png->compressed.size, content.data, content.size);
      png->compressed.size += content.size;
      continue;
    }
    if (!png->width) {  // read_header has seen that this is IHDR.
      png->width = big_endian(content.data, 4);
      png->height = big_endian(content.data + 4, 4);
      png->depth = content.data[8];
      png->colour_type = content.data[9];
      png->interlaced = content.data[12];
    } else if (!memcmp(name, "PLTE", 4)) {
      png->palette = content;
    } else if (!memcmp(name, "tRNS", 4)) {
      png->transparency = content;
    } else {
      continue;
    }
    REQUIRE(png_checksum(name, 4 + content.size) == big_endian(content.data + content.size, 4),
            DAMAGED_HEADER);
  }
  int type = png->colour_type, depth = png->depth;
  png->samples = (type == PALETTE || !(type & RGB) ? 1 : 3) + type / GREY_ALPHA;
  bool narrow = (depth == 1 || depth == 2 || depth == 4) && png->samples == 1;
  REQUIRE((narrow || depth == 8 || (depth == 16 && type != PALETTE)) && png->interlaced <= 1 &&
              (type != PALETTE || png->palette.size),
          DAMAGED_HEADER);
  return NULL;
}

// Lists the passes that have any pixels, and returns their number. Grid 0 is for no interlacing.
static int list_passes(const Png *png, Pass *passes) {
  static const int grids[8][4] = {{0, 0, 1, 1}, {0, 0, 8, 8}, {4, 0, 8, 8}, {0, 4, 4, 8},
                                  {2, 0, 4, 4}, {0, 2, 2, 4}, {1, 0, 2, 2}, {0, 1, 1, 2}};
  int count = 0;
  for (int i = png->interlaced; i <= 7 * png->interlaced; i++) {
    Pass pass = {.x = grids[i][0], .y = grids[i][1], .step_x = grids[i][2], .step_y = grids[i][3]};
    pass.width = (png->width - pass.x + pass.step_x - 1) / pass.step_x;
    pass.height = (png->height - pass.y + pass.step_y - 1) / pass.step_y;
    pass.row_bytes = (pass.width * png->samples * png->depth + 7) / 8;
    if (pass.width && pass.height) passes[count++] = pass;
  }
  return count;
}

typedef uint8_t PixelBytes __attribute__((vector_size(8), aligned(1), may_alias));
typedef int16_t PixelWords __attribute__((vector_size(16)));
_Static_assert(sizeof(PixelBytes) <= SLACK && SLACK <= MAX_SURPLUS, "each row has room after it");

INLINE PixelWords load(const uint8_t *bytes) {
  const PixelBytes loaded = *(const PixelBytes *)bytes;
  return (PixelWords){loaded[0], loaded[1], loaded[2], loaded[3],
                      loaded[4], loaded[5], loaded[6], loaded[7]};
}
INLINE void store(PixelWords pixel, uint8_t *out) {
  *(PixelBytes *)out = __builtin_convertvector(pixel, PixelBytes);
}
INLINE PixelWords choose(PixelWords mask, PixelWords yes, PixelWords no) {
  return (mask & yes) | (~mask & no);
}
INLINE PixelWords magnitude(PixelWords x) { return choose(x < 0, -x, x); }

INLINE PixelWords paeth(PixelWords left, PixelWords up, PixelWords corner) {
  PixelWords from_left = magnitude(up - corner), from_up = magnitude(left - corner);
  PixelWords from_corner = magnitude(left + up - 2 * corner);
  PixelWords other = choose(from_up <= from_corner, up, corner);
  return choose((from_left <= from_up) & (from_left <= from_corner), left, other);
}

// Counts the bytes at the start that are in whole words of zeros, up to a limit.
INLINE int64_t zero_words(const uint8_t *bytes, int64_t length) {
  int64_t count = 0;
  while (count + 8 <= MIN(length, 96) && !memcmp(bytes + count, &(uint64_t){0}, 8)) count += 8;
  return count;
}

// Undoes a row's filter, and tells whether it is a valid one. `step` is a pixel's size in bytes.
// `out` may lie in the same buffer as `row`, at least SLACK bytes before it.
VECTORISED static bool unfilter(int filter, const uint8_t *row, const uint8_t *above,
                                int64_t length, int step, uint8_t *out) {
  PixelWords left = {0}, corner = {0};
  switch (filter) {
    case FILTER_NONE: memmove(out, row, length); return true;
    case FILTER_SUB:
      for (PixelBytes sum = {0}; length > 0; length -= step, row += step, out += step)
        *(PixelBytes *)out = sum += *(const PixelBytes *)row;
      return true;
    case FILTER_UP:
      for (int64_t i = 0; i < length; i += 8)
        *(PixelBytes *)(out + i) =
            *(const PixelBytes *)(row + i) + *(const PixelBytes *)(above + i);
      return true;
    case FILTER_AVERAGE:
      for (int64_t i = 0; i < length; i += step)
        store(left = (load(row + i) + ((left + load(above + i)) >> 1)) & 255, out + i);
      return true;
    case FILTER_PAETH:
      for (int64_t i = 0; i < length; i += step) {
        // After a pixel that equals the one above, zeros repeat the row above. Masks have many.
        int64_t run = i ? zero_words(row + i, length - i) : 0;
        if (run && !memcmp(out + i - step, above + i - step, step)) {
          memcpy(out + i, above + i, run -= run % step);
          left = corner = load(above + (i += run - step));
          continue;
        }
        PixelWords up = load(above + i);
        store(left = (load(row + i) + paeth(left, up, corner)) & 255, out + i);
        corner = up;
      }
      return true;
  }
  return false;
}

static uint32_t sample_at(const uint8_t *row, int64_t index, int depth) {
  if (depth >= 8) return depth == 8 ? row[index] : big_endian(row + 2 * index, 2);
  return row[index * depth / 8] >> (8 - depth - index * depth % 8) & ((1 << depth) - 1);
}

// Turns a pixel's samples into grey or RGB of at least 8 bits, and then alpha.
static void samples_to_colour(const Png *png, uint32_t *values) {
  Bytes transparency = png->transparency;
  if (png->colour_type == PALETTE) {
    size_t index = values[0];
    for (int i = 0; i < 3; i++)
      values[i] = 3 * index + 2 < png->palette.size ? png->palette.data[3 * index + i] : 0;
    values[3] = index < transparency.size ? transparency.data[index] : 255;
  } else if (png->colour_type < GREY_ALPHA) {
    bool is_key = transparency.size >= 2u * png->samples;
    for (int i = 0; i < png->samples; i++)
      is_key = is_key && values[i] == big_endian(transparency.data + 2 * i, 2);
    values[png->samples] = is_key ? 0 : 65535;
    if (png->depth < 8) values[0] *= 255 / ((1 << png->depth) - 1);
  }
}

// Writes a row of a pass to its columns of the image, with whole bytes for each sample.
static void expand_row(const Png *png, const Pass *pass, const uint8_t *row, bool stored,
                       int channels, uint8_t *out) {
  for (int64_t i = 0; i < pass->width; i++) {
    uint32_t values[4] = {0};
    for (int k = 0; k < png->samples; k++)
      values[k] = sample_at(row, i * png->samples + k, png->depth);
    if (!stored) samples_to_colour(png, values);
    int64_t offset = (pass->x + i * pass->step_x) * channels;
    for (int k = 0; k < channels; k++) {
      if (png->depth == 16)
        ((uint16_t *)out)[offset + k] = values[k];
      else
        out[offset + k] = values[k];
    }
  }
}

const char *decode_png(Call *call, Bytes file, const DecodeOptions *options, int64_t rows,
                       Pixels *whole) {
  Png png;
  Pass passes[7];
  TRY(read_chunks(call, file, &png));
  REQUIRE((double)png.height * png.width / 8 <= (double)png.compressed.size * MAX_INFLATION,
          DAMAGED);
  int64_t num_passes = list_passes(&png, passes), size = 0, longest_row = 0;
  for (Pass *pass = passes; pass < passes + num_passes; pass++) {
    size += pass->height * (1 + pass->row_bytes);
    longest_row = MAX(longest_row, pass->row_bytes);
  }
  uint8_t *out = call_buffer(call, SLACK + size + MAX_SURPLUS, 1);
  uint8_t *zeros = call_scratch(call, longest_row + SLACK, 1);
  REQUIRE(out && zeros, OUT_OF_MEMORY);
  const uint8_t *row = out + SLACK;
  int64_t written = inflate_zlib(png.compressed, out + SLACK, size + MAX_SURPLUS);
  REQUIRE(written >= size, written == NO_MEMORY_TO_INFLATE ? OUT_OF_MEMORY : DAMAGED);

  int channels = png.samples;
  if (!options->stored && png.colour_type < GREY_ALPHA)
    channels = (png.colour_type == GREY ? 1 : 3) + (png.transparency.size > 0);
  bool plain = png.depth == 8 && !png.interlaced && channels == png.samples;
  int64_t stride = png.width * channels * (png.depth == 16 ? 2 : 1);
  uint8_t *canvas = plain ? out : call_buffer(call, png.height, stride);
  REQUIRE(canvas, OUT_OF_MEMORY);
  *whole = (Pixels){canvas,   png.height, png.width,
                    channels, stride,     png.depth == 16 ? TF_UINT16 : TF_UINT8};

  int step = MAX(png.samples * png.depth / 8, 1);
  for (Pass *pass = passes; pass < passes + num_passes; pass++) {
    for (int64_t y = 0; y < pass->height && (y < rows || png.interlaced); y++) {
      const uint8_t *above = y ? out - pass->row_bytes : zeros;
      REQUIRE(unfilter(row[0], row + 1, above, pass->row_bytes, step, out), DAMAGED);
      uint8_t *target_row = canvas + (pass->y + y * pass->step_y) * stride;
      if (!plain) expand_row(&png, pass, out, options->stored, channels, target_row);
      row += 1 + pass->row_bytes;
      out += pass->row_bytes;
    }
  }
  return NULL;
}
