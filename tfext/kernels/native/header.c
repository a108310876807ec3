// Reads a JPEG or PNG file's size and orientation, by the same rules as Pillow.
#include <string.h>

#include "codecs.h"

const char DAMAGED[] = "is truncated or damaged, and cannot be decoded";
const char DAMAGED_HEADER[] = "is truncated or has a damaged header";

#define STARTS_WITH(bytes, text) \
  ((bytes).size >= sizeof(text) - 1 && !memcmp((bytes).data, text, sizeof(text) - 1))

static Bytes skip_bytes(Bytes bytes, size_t count) {
  return (Bytes){bytes.data + count, bytes.size - count};
}

// Reads a number of `count` bytes in the TIFF's byte order, or returns 0 if that is past its end.
static uint32_t tiff_number(Bytes tiff, size_t offset, int count) {
  if (offset + count > tiff.size) return 0;
  uint32_t value = big_endian(tiff.data + offset, count);
  return tiff.data[0] == 'I' ? __builtin_bswap32(value) >> (32 - 8 * count) : value;
}

// These two return -1 if no orientation is stated.
static int64_t exif_orientation(Bytes tiff) {
  enum { ORIENTATION = 0x0112, LONG = 4, ENTRY_BYTES = 12 };
  if (STARTS_WITH(tiff, "Exif\0\0")) tiff = skip_bytes(tiff, 6);
  if (!STARTS_WITH(tiff, "II") && !STARTS_WITH(tiff, "MM")) return -1;
  size_t table = tiff_number(tiff, 4, 4), entry = table + 2;
  for (int left = tiff_number(tiff, table, 2); left--; entry += ENTRY_BYTES)
    if (tiff_number(tiff, entry, 2) == ORIENTATION)
      return tiff_number(tiff, entry + 8, tiff_number(tiff, entry + 2, 2) == LONG ? 4 : 2);
  return -1;
}

static int64_t xmp_orientation(Bytes text) {
  for (; text.size; text = skip_bytes(text, 1)) {
    size_t digit = text.size;
    if (STARTS_WITH(text, "tiff:Orientation=\"")) digit = 18;
    if (STARTS_WITH(text, "tiff:Orientation>")) digit = 17;
    if (digit < text.size && (uint8_t)(text.data[digit] - '0') <= 9) return text.data[digit] - '0';
  }
  return -1;
}

static int32_t orientation_of(Bytes exif, Bytes xmp) {
  int64_t stated = exif_orientation(exif);
  if (stated < 0) stated = xmp_orientation(xmp);
  return stated >= 1 && stated <= 8 ? stated : 1;
}

// These are the start-of-frame markers, but for three in their range that mean something else.
static bool starts_frame(int marker) {
  return marker >= 0xC0 && marker <= 0xCF && marker != 0xC4 && marker != 0xC8 && marker != 0xCC;
}

static const char *read_jpeg_header(Bytes file, Header *header, bool *is_arithmetic) {
  enum { APP1 = 0xE1, SCAN = 0xDA };
  Bytes exif = {0}, xmp = {0};
  for (size_t offset = 2; offset + 4 <= file.size;) {
    int marker = file.data[offset + 1];
    bool has_length = marker >= 0xC0 && marker != 0xFF && !(marker >= 0xD0 && marker <= 0xD9);
    if (file.data[offset] != 0xFF || !has_length) {  // Decoders skip stray bytes.
      offset++;
      continue;
    }
    size_t length = MAX(big_endian(file.data + offset + 2, 2), 2);
    REQUIRE(offset + 2 + length <= file.size, DAMAGED_HEADER);
    Bytes content = {file.data + offset + 4, length - 2};
    offset += 2 + length;

    if (marker == SCAN) {
      header->orientation = orientation_of(exif, xmp);
      return header->height && header->width ? NULL : DAMAGED_HEADER;
    }
    if (marker == APP1 && STARTS_WITH(content, "Exif\0\0") && !exif.data) exif = content;
    if (marker == APP1 && STARTS_WITH(content, "http://ns.adobe.com/xap/1.0/")) xmp = content;
    if (starts_frame(marker)) {
      REQUIRE(content.size >= 6, DAMAGED_HEADER);
      header->height = big_endian(content.data + 1, 2);
      header->width = big_endian(content.data + 3, 2);
      header->channels = content.data[5];
      *is_arithmetic = marker > 0xC8;
      bool lossless = marker % 4 == 3, cmyk = header->channels != 1 && header->channels != 3;
      if (lossless || cmyk || content.data[0] != 8) header->format = OTHER;
    }
  }
  return DAMAGED_HEADER;
}

bool next_chunk(Bytes file, size_t *offset, const uint8_t **name, Bytes *content) {
  if (*offset + 12 > file.size) return false;
  *content = (Bytes){file.data + *offset + 8, big_endian(file.data + *offset, 4)};
  *name = file.data + *offset + 4;
  *offset += 12 + content->size;
  return *offset <= file.size && memcmp(*name, "IEND", 4);
}

static const char *read_png_header(Bytes file, Header *header) {
  static const int channels_by_colour_type[] = {1, 0, 3, 3, 4, 0, 4};
  size_t offset = 8;
  const uint8_t *name;
  Bytes content, exif = {0}, xmp = {0};
  REQUIRE(next_chunk(file, &offset, &name, &content) && !memcmp(name, "IHDR", 4) &&
              content.size == 13 && content.data[9] <= 6,
          DAMAGED_HEADER);
  header->width = big_endian(content.data, 4);
  header->height = big_endian(content.data + 4, 4);
  header->channels = channels_by_colour_type[content.data[9]];
  REQUIRE(header->height > 0 && header->width > 0 && header->channels, DAMAGED_HEADER);
  while (next_chunk(file, &offset, &name, &content)) {
    if (!memcmp(name, "eXIf", 4)) exif = content;
    if (STARTS_WITH(content, "XML:com.adobe.xmp\0")) xmp = content;
    // ImageMagick's form of EXIF, and compressed XMP. Only Pillow can tell such a file's
    // orientation.
    if (STARTS_WITH(content, "Raw profile type exif") ||
        STARTS_WITH(content, "XML:com.adobe.xmp\0\1")) {
      header->orientation = 0;
      return NULL;
    }
  }
  header->orientation = orientation_of(exif, xmp);
  return NULL;
}

const char *read_header(Bytes file, Header *header) {
  REQUIRE(file.size, "is empty");
  Format format = OTHER;
  if (STARTS_WITH(file, "\xff\xd8\xff")) format = JPEG;
  if (STARTS_WITH(file, "\x89PNG\r\n\x1a\n")) format = PNG;
  *header = (Header){.format = format};
  if (format == OTHER) return NULL;
  if (format == PNG) return read_png_header(file, header);
  bool is_arithmetic;
  return read_jpeg_header(file, header, &is_arithmetic);
}

bool is_too_short(Bytes file, const Header *header) {
  int64_t pixels = (int64_t)header->height * header->width, bits = 8 * (int64_t)file.size;
  if (header->format == OTHER || pixels < 1 << 24) return false;
  if (header->format == PNG) {
    enum { DEPTH_OFFSET = 24 };
    return pixels > bits * (MAX_INFLATION / MAX(file.data[DEPTH_OFFSET], 1));
  }
  // With arithmetic coding a flat image takes no bits at all. Huffman codes take at least one for
  // each block of 64 samples, and any sampling has more than one sample for two pixels.
  bool is_arithmetic = false;
  read_jpeg_header(file, &(Header){0}, &is_arithmetic);
  return !is_arithmetic && pixels > bits * 128;
}
