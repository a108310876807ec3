// Converts pixels from a file's channels and depth to the wanted ones, with Pillow's arithmetic.
#include "codecs.h"

INLINE uint32_t get(const uint8_t *row, int64_t index, bool wide) {
  return wide ? ((const uint16_t *)row)[index] : row[index];
}

INLINE void put(uint8_t *row, int64_t index, bool wide, uint32_t value) {
  if (wide)
    ((uint16_t *)row)[index] = value;
  else
    row[index] = value;
}

// Converts from `from` channels to `to`. Every pixel passes through RGBA.
INLINE void convert_row(const uint8_t *restrict row, int64_t width, int from, bool was_wide, int to,
                        DecodeOptions options, uint8_t *restrict out) {
  uint32_t top = options.wide ? 65535 : 255;
  for (int64_t x = 0; x < width; x++) {
    uint32_t pixel[4];
    for (int k = 0; k < 4; k++) {
      // Alpha is the last channel, and grey serves as red, green and blue.
      uint32_t value = get(row, x * from + (k == 3 ? from - 1 : from < 3 ? 0 : k), was_wide);
      pixel[k] = was_wide == options.wide ? value : was_wide ? value >> 8 : value * 257;
    }
    if (from % 2) pixel[3] = top;  // The file has no alpha.
    if (options.flattens) {
      for (int k = 0; k < 3; k++) {
        uint32_t behind = options.background[k] * (top / 255);
        pixel[k] = (pixel[k] * pixel[3] + behind * (top - pixel[3]) + top / 2) / top;
      }
      pixel[3] = top;
    }
    if (to == 1) pixel[0] = (pixel[0] * 19595 + pixel[1] * 38470 + pixel[2] * 7471 + 32768) >> 16;
    for (int k = 0; k < to; k++) put(out, x * to + k, options.wide, pixel[k]);
  }
}

// The common cases pass constants, so that the compiler makes a fast loop for each.
VECTORISED static void convert_any_row(const uint8_t *row, const Pixels *image, int to,
                                       DecodeOptions options, uint8_t *out) {
  bool was_wide = image->type == TF_UINT16, usual = !was_wide && !options.wide && !options.flattens;
  if (options.stored)
    for (int64_t i = 0; i < image->width * to; i++)
      put(out, i, options.wide, get(row, i, was_wide));
  else if (usual && image->channels == 1 && to == 3)
    convert_row(row, image->width, 1, false, 3, (DecodeOptions){0}, out);
  else if (usual && image->channels == 4 && to == 3)
    convert_row(row, image->width, 4, false, 3, (DecodeOptions){0}, out);
  else if (usual && image->channels == 3 && to == 4)
    convert_row(row, image->width, 3, false, 4, (DecodeOptions){0}, out);
  else if (usual && image->channels == 3 && to == 1)
    convert_row(row, image->width, 3, false, 1, (DecodeOptions){0}, out);
  else
    convert_row(row, image->width, image->channels, was_wide, to, options, out);
}

bool convert_pixels(Call *call, Pixels *image, int channels, const DecodeOptions *options) {
  TF_DataType type = options->wide ? TF_UINT16 : TF_UINT8;
  bool flattens = options->flattens && image->channels % 2 == 0;
  if (image->channels == channels && image->type == type && !flattens) return true;
  int64_t stride = image->width * channels << options->wide;
  uint8_t *out = call_buffer(call, image->height, stride);
  for (int64_t y = 0; out && y < image->height; y++)
    convert_any_row(image->data + y * image->stride, image, channels, *options, out + y * stride);
  *image = (Pixels){out, image->height, image->width, channels, stride, type};
  return out;
}
