// Windows of JPEGs against libjpeg-turbo's whole image: jpeg_fuzz SEED TRIALS [PHOTO...].
// `make fuzz-jpeg` runs it under ASan and UBSan.
//
// The files have any sampling, either coding, and one scan or many, of which the later ones may be
// missing. Half are then damaged. At every reduction, and whether our decoder or libjpeg makes it,
// a window that is not reported as damaged must equal that part of the whole image. Our decoder
// must take every ordinary file.
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
// These two need stdio.h, and this order.
#include <jpeglib.h>
#include <jerror.h>

#include "codecs.h"
#include "jpeg/cache.h"

// Each buffer is an allocation of its own, so that ASan sees its bounds, and starts as garbage.
const char OUT_OF_MEMORY[] = "memory", DAMAGED[] = "damaged", DAMAGED_HEADER[] = "header";
static void *buffers[128];
static int num_buffers;

void *call_buffer(Call *call, size_t count, size_t item_bytes) {
  (void)call;
  return buffers[num_buffers++] = memset(malloc(count * item_bytes), 0xA5, count * item_bytes);
}

void *call_scratch(Call *call, size_t count, size_t item_bytes) {
  return memset(call_buffer(call, count, item_bytes), 0, count * item_bytes);
}

static unsigned short state[3];
static int random_below(int limit) { return nrand48(state) % limit; }

typedef struct {
  uint8_t *data;
  unsigned long size;
} File;

// Gives the symbols in a random order, with random lengths of up to 16 bits.
static void scramble(JHUFF_TBL *table, int count) {
  for (int i = 0; i < count; i++) {
    int other = random_below(i + 1);
    table->huffval[i] = table->huffval[other];
    table->huffval[other] = i;
  }
  memset(table->bits, 0, sizeof(table->bits));
  for (int room = 65535, left = count; left; left--) {
    int length = 1 + random_below(16);
    while ((65536 >> length) + left - 1 > room || table->bits[length] == 255)
      length = length % 16 + 1;
    table->bits[length]++;
    room -= 65536 >> length;
  }
}

static void fill_block(JCOEF *block, int density, int magnitude) {
  memset(block, 0, sizeof(JBLOCK));
  for (int k = 0; k < 64 && magnitude; k++)
    if (!k || random_below(64) < density)
      block[k] = (random_below(2 * magnitude + 1) - magnitude) / (1 + random_below(k + 1));
}

static void say_nothing(j_common_ptr jpeg) { (void)jpeg; }

// Gives each component any sampling factors that libjpeg can decode.
static void sample_freely(j_compress_ptr jpeg) {
  for (bool is_valid = false; !is_valid;) {
    int most_across = 1, most_down = 1, blocks = 0;
    for (int c = 0; c < jpeg->num_components; c++) {
      jpeg_component_info *info = &jpeg->comp_info[c];
      info->h_samp_factor = 1 + random_below(4);
      info->v_samp_factor = 1 + random_below(4);
      most_across = MAX(most_across, info->h_samp_factor);
      most_down = MAX(most_down, info->v_samp_factor);
      blocks += info->h_samp_factor * info->v_samp_factor;
    }
    is_valid = blocks <= C_MAX_BLOCKS_IN_MCU;
    for (int c = 0; c < jpeg->num_components; c++)
      if (most_across % jpeg->comp_info[c].h_samp_factor ||
          most_down % jpeg->comp_info[c].v_samp_factor)
        is_valid = false;
  }
}

// Splits the file into a scan for each component, or into progressive scans. It may leave the later
// of those out, as a server does that sends a preview.
static void split_into_scans(j_compress_ptr jpeg) {
  static const jpeg_scan_info by_component[] = {
      {1, {0}, 0, 63, 0, 0}, {1, {1}, 0, 63, 0, 0}, {1, {2}, 0, 63, 0, 0}};
  if (random_below(4)) {
    jpeg_simple_progression(jpeg);
    if (random_below(2)) jpeg->num_scans = 1 + random_below(jpeg->num_scans);
  } else {
    jpeg->scan_info = by_component;
    jpeg->num_scans = jpeg->num_components;
  }
}

// Any coefficients, in any layout. `*ordinary` tells whether our decoder must take it.
static File random_file(bool *ordinary) {
  static const int layouts[][4] = {{1, 1, 1, 1}, {2, 1, 1, 1}, {2, 2, 1, 1},
                                   {2, 2, 1, 2}, {1, 2, 1, 2}, {2, 1, 2, 1},
                                   {1, 2, 1, 1}, {4, 1, 1, 1}, {1, 1, 2, 2}};
  struct jpeg_error_mgr errors;
  struct jpeg_compress_struct jpeg = {.err = jpeg_std_error(&errors)};
  errors.output_message = say_nothing;
  File file = {0};
  jpeg_create_compress(&jpeg);
  jpeg_mem_dest(&jpeg, &file.data, &file.size);
  int side = random_below(60) ? random_below(3) ? 50 : 200 : 700, layout = random_below(9),
      extreme = !random_below(6);
  jpeg.image_width = 1 + random_below(side);
  jpeg.image_height = 1 + random_below(side);
  jpeg.input_components = random_below(6) ? 3 : 1;
  jpeg.in_color_space = jpeg.input_components == 3 ? JCS_YCbCr : JCS_GRAYSCALE;
  jpeg_set_defaults(&jpeg);
  jpeg.restart_interval = random_below(3) ? 0 : 1 + random_below(random_below(2) ? 4 : 400);
  jpeg.optimize_coding = !random_below(3);
  for (int t = 0; t < 2; t++)
    for (int k = 0, most = extreme ? 1 << random_below(16) : 4; k < 64; k++)
      jpeg.quant_tbl_ptrs[t]->quantval[k] = 1 + random_below(most);
  if (!random_below(3)) {
    for (int t = 0; t < 4; t++) {
      scramble(jpeg.dc_huff_tbl_ptrs[t] = jpeg_alloc_huff_table((j_common_ptr)&jpeg), 16);
      scramble(jpeg.ac_huff_tbl_ptrs[t] = jpeg_alloc_huff_table((j_common_ptr)&jpeg), 256);
    }
    for (int c = 0; c < jpeg.num_components; c++) {
      jpeg.comp_info[c].dc_tbl_no = random_below(4);
      jpeg.comp_info[c].ac_tbl_no = random_below(4);
    }
  }
  for (int c = 0; c < jpeg.num_components; c++) {
    jpeg.comp_info[c].h_samp_factor = layouts[layout][c ? 2 : 0];
    jpeg.comp_info[c].v_samp_factor = layouts[layout][c ? 3 : 1];
  }
  bool is_free = !random_below(3), is_split = !random_below(5);
  if (is_free) sample_freely(&jpeg);
  if (is_split) split_into_scans(&jpeg);
  jpeg.arith_code = !random_below(12);
  if (jpeg.arith_code) jpeg.optimize_coding = FALSE;
  jvirt_barray_ptr arrays[3];
  int columns = (jpeg.image_width + 7) / 8 + 4, rows = (jpeg.image_height + 7) / 8 + 4;
  for (int c = 0; c < jpeg.num_components; c++)
    arrays[c] =
        jpeg.mem->request_virt_barray((j_common_ptr)&jpeg, JPOOL_IMAGE, TRUE, columns, rows, 4);
  jpeg_write_coefficients(&jpeg, arrays);
  int density = random_below(2) ? random_below(8) : random_below(65),
      magnitude = random_below(extreme ? 1024 : 64);
  for (int c = 0; c < jpeg.num_components; c++)
    for (int y = 0; y < rows; y++) {
      JBLOCKROW row = *jpeg.mem->access_virt_barray((j_common_ptr)&jpeg, arrays[c], y, 1, TRUE);
      for (int x = 0; x < columns; x++) fill_block(row[x], density, y % 16 < 3 ? 0 : magnitude);
    }
  jpeg_finish_compress(&jpeg);
  *ordinary = !extreme && !is_free && !is_split && !jpeg.arith_code && layout < 6;
  jpeg_destroy_compress(&jpeg);
  return file;
}

static File read_file(const char *path) {
  FILE *stream = fopen(path, "rb");
  if (!stream) {
    perror(path);
    exit(1);
  }
  fseek(stream, 0, SEEK_END);
  File file = {.size = ftell(stream)};
  rewind(stream);
  file.size = fread(file.data = malloc(file.size), 1, file.size, stream);
  fclose(stream);
  return file;
}

static void damage(File *file) {
  for (int left = 1 + random_below(3); left && file->size > 4; left--) {
    size_t offset = random_below(random_below(3) ? file->size : MIN(file->size, 700));
    size_t gone = 1 + random_below(MIN(file->size - offset, 40));
    switch (random_below(8)) {
      case 0: file->size = MAX(offset, 1); break;
      case 1: file->size -= 1 + random_below(4); break;
      case 2:
        memmove(file->data + offset, file->data + offset + gone, (file->size -= gone) - offset);
        break;
      case 3:
        file->data[offset] = (uint8_t[]){0, 0xFF, 0xD0, 0xD9, 1, 0x22}[random_below(6)];
        break;
      case 4: file->data[offset] = random_below(256); break;
      default: file->data[offset] ^= 1 << random_below(8);
    }
  }
}

typedef struct {
  struct jpeg_decompress_struct jpeg;
  jmp_buf on_error;
  uint8_t *pixels;
  int reduction, height, width;  // The size is that after the reduction.
  bool is_valid;
} Oracle;

static void stop(j_common_ptr jpeg) { longjmp(((Oracle *)jpeg)->on_error, 1); }

static void handle_warning(j_common_ptr jpeg, int level) {
  int code = jpeg->err->msg_code;
  if (level < 0 && (code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE ||
                    code == JWRN_ARITH_BAD_CODE || code == JWRN_MUST_RESYNC))
    stop(jpeg);
}

// Decodes the whole image. The header's size is 0 if libjpeg cannot read it, or it is very large.
static void ask_libjpeg(Oracle *self, File file, bool rgb, int reduction, Header *header) {
  struct jpeg_error_mgr errors;
  *self = (Oracle){.jpeg.err = jpeg_std_error(&errors), .reduction = reduction};
  errors.error_exit = stop;
  errors.emit_message = handle_warning;
  j_decompress_ptr jpeg = &self->jpeg;
  if (!setjmp(self->on_error)) {
    jpeg_create_decompress(jpeg);
    jpeg_mem_src(jpeg, file.data, file.size);
    jpeg_read_header(jpeg, TRUE);
    if ((int64_t)jpeg->image_height * jpeg->image_width > 1 << 24) stop((j_common_ptr)jpeg);
    *header = (Header){JPEG, jpeg->image_height, jpeg->image_width, 1, jpeg->num_components};
    self->height = (header->height + reduction - 1) / reduction;
    self->width = (header->width + reduction - 1) / reduction;
    jpeg->scale_denom = reduction;
    jpeg->out_color_space = rgb || jpeg->num_components > 1 ? JCS_RGB : JCS_GRAYSCALE;
    jpeg_start_decompress(jpeg);
    size_t stride = jpeg->output_width * jpeg->output_components;
    self->pixels = malloc(stride * jpeg->output_height);
    while (jpeg->output_scanline < jpeg->output_height)
      jpeg_read_scanlines(jpeg, &(JSAMPROW){self->pixels + stride * jpeg->output_scanline}, 1);
    self->is_valid = true;
  }
  jpeg_destroy_decompress(jpeg);
}

static Taps random_range(int size) {
  int start = random_below(3) ? random_below(size) : 0;
  return (Taps){.start = start,
                .end = random_below(3) ? start + 1 + random_below(size - start) : size};
}

// Decodes a random window and checks it. `*took` tells whether our own decoder made it.
static const char *compare(File file, const Header *header, const Oracle *oracle, bool rgb,
                           bool damaged, bool *took) {
  RenderPlan plan = {.down = random_range(oracle->height), .across = random_range(oracle->width)};
  DecodeOptions options = {.channels = rgb ? 3 : 0, .reduction = oracle->reduction};
  Pixels part;
  const char *warning = NULL;
  int64_t before = tfext_jpeg_counts.decoded;
  const char *problem =
      decode_jpeg(NULL, (Bytes){file.data, file.size}, header, &options, &plan, &part, &warning);
  *took = tfext_jpeg_counts.decoded > before;
  // We refuse more than libjpeg does, such as a progressive file with no end.
  if (!*took && (problem || warning) && (damaged || !oracle->is_valid)) return NULL;
  REQUIRE(oracle->is_valid, "damage went unnoticed");
  REQUIRE(!problem && !warning, "a valid file was taken for a damaged one");
  for (int y = 0; y < part.height; y++) {
    int64_t first = ((plan.down.start + y) * oracle->width + plan.across.start) * part.channels;
    REQUIRE(
        !memcmp(part.data + y * part.stride, oracle->pixels + first, part.width * part.channels),
        "the pixels differ");
  }
  return NULL;
}

static Axis random_axis(int size) {
  Taps window = random_range(size);
  int scaled = 1 + random_below(80);
  Taps shown = random_range(scaled);
  return (Axis){size,
                random_below(2),
                window.start,
                window.end - window.start,
                random_below(2),
                scaled,
                shown.start,
                shown.end,
                shown.start,
                shown.end - shown.start,
                random_below(2)};
}

// With precise=False there are no pixels to expect, but bounds to keep.
static void resize(File file, const Header *header, const Oracle *oracle) {
  RenderPlan plan = {.view.filter = random_below(NUM_FILTERS)};
  Axis down = random_axis(oracle->height), across = random_axis(oracle->width);
  find_taps(NULL, &down, plan.view.filter, &plan.down);
  find_taps(NULL, &across, plan.view.filter, &plan.across);
  DecodeOptions options = {.reduction = oracle->reduction, .may_resize = true};
  decode_jpeg(NULL, (Bytes){file.data, file.size}, header, &options, &plan, &(Pixels){0},
              &(const char *){0});
}

int main(int count, char **arguments) {
  long seed = atol(arguments[1]), trials = atol(arguments[2]), taken[2] = {0};
  tfext_remember_jpegs(1 << 14, "sixteen at least");  // Small, so that it also evicts.
  for (long trial = 0; trial < trials; trial++) {
    memcpy(state, &(uint64_t){(seed * 1000003 + trial + 1) * 0x9E3779B97F4A7C15u >> 16},
           sizeof(state));
    bool ordinary = false, damaged = random_below(2), rgb = random_below(2), took = false;
    File file = count > 3 && trial % 4 == 0 ? read_file(arguments[3 + trial / 4 % (count - 3)])
                                            : random_file(&ordinary);
    if (damaged) damage(&file);
    file.data = realloc(file.data, file.size);
    Oracle oracle;
    Header header = {0};
    int reduction = random_below(2) ? 1 : 2 << random_below(3);
    ask_libjpeg(&oracle, file, rgb, reduction, &header);
    for (int window = 0; window < 2 && header.height; window++) {
      const char *problem = compare(file, &header, &oracle, rgb, damaged, &took);
      if (ordinary && !damaged && oracle.width > 4 && !took)
        problem = "an ordinary file was declined";
      if (problem) return fprintf(stderr, "Seed %ld, trial %ld: %s.\n", seed, trial, problem), 1;
      if (window && took) resize(file, &header, &oracle);
      while (num_buffers) free(buffers[--num_buffers]);
    }
    taken[damaged] += took;
    free(oracle.pixels);
    free(file.data);
  }
  printf(
      "%ld trials agree. Our decoder took %ld whole and %ld damaged files, with %ld cache hits.\n",
      trials, taken[0], taken[1], (long)tfext_jpeg_counts.cache_hits);
}
