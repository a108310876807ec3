// Decodes a window of a JPEG file: with our own decoder if that takes it, and else libjpeg-turbo.
#include "../codecs.h"
#include "decoder.h"

#ifndef TFEXT_JPEG

EXPORTED const bool tfext_has_jpeg = false;

const char *decode_jpeg(Call *call, Bytes file, const Header *header, const DecodeOptions *options,
                        RenderPlan *plan, Pixels *part, const char **warning) {
  (void)call, (void)file, (void)header, (void)options, (void)plan, (void)part, (void)warning;
  return "is a JPEG, but tfext was built here without libjpeg-turbo";
}

#else

#include <setjmp.h>
#include <stdio.h>
// These two need stdio.h, and this order.
#include <jpeglib.h>
#include <jerror.h>

EXPORTED const bool tfext_has_jpeg = true;

// libjpeg takes a window's edge for the image's when it upsamples colour, so windows get a MARGIN.
enum { MARGIN = 4, ROWS_AT_ONCE = 16 };
// A scan of a few bytes can cost a pass over the whole image. Encoders write about ten.
enum { MAX_SCANS = 100 };
static const char TOO_MANY_SCANS[] = "has more than 100 scans, which would take too long to decode";
static const char DAMAGED_INSIDE[] =
    "is truncated or damaged inside, so some of its pixels are grey or wrong";

// How many samples wide a block is once it is reduced: that of one component, and the least of all.
#if JPEG_LIB_VERSION >= 70
#define BLOCK_WIDTH(component) (component)->DCT_h_scaled_size
#define MIN_BLOCK_WIDTH(jpeg) (jpeg)->min_DCT_h_scaled_size
#else
#define BLOCK_WIDTH(component) (component)->DCT_scaled_size
#define MIN_BLOCK_WIDTH(jpeg) (jpeg)->min_DCT_scaled_size
#endif

typedef struct {
  struct jpeg_decompress_struct jpeg;
  struct jpeg_error_mgr errors;
  struct jpeg_progress_mgr progress;
  jmp_buf on_error;
  bool ran_out;  // Whether libjpeg has reached the file's end.
  const char *problem, *warning;
} LibjpegDecoder;

static void abort_decoding(j_common_ptr jpeg, const char *problem) {
  LibjpegDecoder *self = (LibjpegDecoder *)jpeg;
  self->problem = problem;
  longjmp(self->on_error, 1);
}

// libjpeg asks for a backing store when it needs more memory than the variable JPEGMEM allows.
static void handle_error(j_common_ptr jpeg) {
  int code = jpeg->err->msg_code;
  bool lacks_memory = code == JERR_OUT_OF_MEMORY || code == JERR_NO_BACKING_STORE;
  abort_decoding(jpeg, lacks_memory ? OUT_OF_MEMORY : DAMAGED);
}

static void limit_scans(j_common_ptr jpeg) {
  if (((j_decompress_ptr)jpeg)->input_scan_number > MAX_SCANS) abort_decoding(jpeg, TOO_MANY_SCANS);
}

// Handles libjpeg's warnings. A file may end without its marker, so long as no pixel is missing.
// With one Huffman-coded scan, libjpeg warns if one is. With any other kind there is no telling, so
// the file is refused.
static void handle_warning(j_common_ptr jpeg, int level) {
  LibjpegDecoder *self = (LibjpegDecoder *)jpeg;
  if (level >= 0) return;
  switch (jpeg->err->msg_code) {
    case JWRN_JPEG_EOF:
      self->ran_out = true;
      if (self->jpeg.progressive_mode || self->jpeg.arith_code ||
          self->jpeg.comps_in_scan < self->jpeg.num_components)
        abort_decoding(jpeg, DAMAGED);
      break;
#ifdef D_ARITH_CODING_SUPPORTED
    case JWRN_ARITH_BAD_CODE:
#endif
    case JWRN_HIT_MARKER:
    case JWRN_HUFF_BAD_CODE:
    case JWRN_MUST_RESYNC:
      if (self->ran_out) abort_decoding(jpeg, DAMAGED);
      self->warning = DAMAGED_INSIDE;
  }
}

#ifdef OWN_DECODER

_Static_assert((JPEG_MAX_DIMENSION / 8 + 1) * (JPEG_MAX_DIMENSION / 8 + 1) <= INT32_MAX,
               "an int can number the MCUs");

static bool describe_component(j_decompress_ptr jpeg, int c, Scan *scan) {
  const jpeg_component_info *info = &jpeg->comp_info[c];
  if (jpeg->cur_comp_info[c] != info || info->quant_tbl_no >= NUM_QUANT_TBLS ||
      info->dc_tbl_no >= NUM_HUFF_TBLS || info->ac_tbl_no >= NUM_HUFF_TBLS)
    return false;
  const JHUFF_TBL *dc = jpeg->dc_huff_tbl_ptrs[info->dc_tbl_no];
  const JHUFF_TBL *ac = jpeg->ac_huff_tbl_ptrs[info->ac_tbl_no];
  const JQUANT_TBL *quantisers = jpeg->quant_tbl_ptrs[info->quant_tbl_no];
  bool is_grey = scan->num_components == 1;  // Its MCU is one block, whatever it states.
  int across = is_grey ? 1 : info->h_samp_factor, down = is_grey ? 1 : info->v_samp_factor;
  if (!dc || !ac || !quantisers || across > 2 || down > 2 ||
      scan->num_blocks + across * down > MAX_BLOCKS)
    return false;
  Component *component = &scan->components[c];
  *component = (Component){
      .across = across,
      .down = down,
      .block_height = BLOCK_WIDTH(info),
      .block_width = BLOCK_WIDTH(info),
      .dc = {dc->bits, dc->huffval},
      .ac = {ac->bits, ac->huffval},
      .quantisers = quantisers->quantval,
  };
  // Where blocks shrink to one sample, libjpeg upsamples by repeating it.
  if (component->block_width == 1 && across < scan->components[0].across)
    component->block_width = 2;
  for (int i = 0; i < across * down; i++) scan->component_of[scan->num_blocks++] = c;
  return true;
}

// Fills in `scan`, and tells whether it is one Huffman-coded scan of grey, 4:4:4, 4:2:2 or 4:2:0.
static bool describe_scan(j_decompress_ptr jpeg, Bytes file, Scan *scan) {
  jpeg_calc_output_dimensions(jpeg);
  *scan = (Scan){jpeg->output_height, jpeg->output_width, jpeg->num_components, .file = file,
                 .data = {jpeg->src->next_input_byte, jpeg->src->bytes_in_buffer}};
  if (jpeg->progressive_mode || jpeg->arith_code || jpeg->data_precision != 8 ||
      jpeg->comps_in_scan != jpeg->num_components || ((LibjpegDecoder *)jpeg)->ran_out ||
      (jpeg->jpeg_color_space != JCS_GRAYSCALE && jpeg->jpeg_color_space != JCS_YCbCr))
    return false;
  for (int c = 0; c < scan->num_components; c++)
    if (!describe_component(jpeg, c, scan)) return false;
  const Component *y = scan->components, *cb = y + scan->num_components / 2, *cr = cb + (cb > y);
  scan->rows = (jpeg->image_height - 1) / (8 * y->down) + 1;
  scan->columns = (jpeg->image_width - 1) / (8 * y->across) + 1;
  scan->interval =
      jpeg->restart_interval ? (int)jpeg->restart_interval : scan->rows * scan->columns;
  bool is_440 = cb->down < y->down && cb->across == y->across;
  // libjpeg upsamples the very narrowest images in another way.
  return cb->across == cr->across && cb->down == cr->down && cb->across <= y->across &&
         cb->down <= y->down && !is_440 && scan->width > 4;
}

// Changes a plan so that only the padding, transposing and normalizing are left to do.
static void mark_resized(RenderPlan *plan) {
  plan->view.filter = NEAREST;
  for (int axis = 0; axis < 2; axis++) {
    Taps *taps = axis ? &plan->across : &plan->down;
    taps->start = 0;
    taps->end = taps->count;
    taps->width = 1;
    for (int64_t i = 0; i < taps->count; i++) taps->first[i] = i;
  }
}

// Tries our own decoder, and tells whether it has made the window.
static bool read_window_ourselves(Call *call, j_decompress_ptr jpeg, Bytes file, bool may_resize,
                                  RenderPlan *plan, Pixels *part) {
  Box window = {plan->down.start, plan->across.start, plan->down.end, plan->across.end};
  Scan scan;
  Plane planes[3];
  if (window.top == window.bottom || window.left == window.right ||
      !describe_scan(jpeg, file, &scan) || !decode_planes(call, &scan, window, planes))
    return false;
  if (may_resize && mixes_pixels(plan->view.filter) && scan.num_components == 3) {
    if (!resize_planes(call, &scan, planes, plan, part))
      abort_decoding((j_common_ptr)jpeg, OUT_OF_MEMORY);
    mark_resized(plan);
    return true;
  }
  if (jpeg->out_color_space == JCS_RGB) return planes_to_rgb(call, &scan, planes, window, part);
  *part = (Pixels){sample_at(planes, window.top, window.left),
                   window.bottom - window.top,
                   window.right - window.left,
                   1,
                   planes->stride,
                   TF_UINT8};
  return true;
}

#else
#define read_window_ourselves(...) false
#endif

// Tells whether every component was in a scan. libjpeg leaves the others grey, with no warning.
static bool has_all_components(j_decompress_ptr jpeg) {
  for (int c = 0; c < jpeg->num_components; c++)
    if (jpeg->progressive_mode ? jpeg->coef_bits[c][0] < 0 : !jpeg->comp_info[c].quant_table)
      return false;
  return true;
}

// Tells whether a progressive file lacks some bits of its AC coefficients.
static bool lacks_later_scans(j_decompress_ptr jpeg) {
  for (int c = 0; jpeg->progressive_mode && c < jpeg->num_components; c++)
    for (int k = 1; k < DCTSIZE2; k++)
      if (jpeg->coef_bits[c][k]) return true;
  return false;
}

// Makes libjpeg decode only these columns. It may move `*left` back to the start of an MCU.
//
// When libjpeg reduces an image, it reduces a subsampled component by less, which saves upsampling.
// Older releases of jpeg_crop_scanline forget that when they set the component's new width. If the
// component still has to be upsampled, as with 4x2 or 2x4 sampling, the upsampler then stops part
// of the way along each row and leaves the rest unwritten. So the widths are set again here.
static void crop_columns(j_decompress_ptr jpeg, JDIMENSION *left, JDIMENSION *width) {
  if (*width == jpeg->output_width) return;
  jpeg_crop_scanline(jpeg, left, width);
  int64_t pixels_in_mcu = jpeg->max_h_samp_factor * MIN_BLOCK_WIDTH(jpeg);
  for (int c = 0; c < jpeg->num_components; c++) {
    jpeg_component_info *info = &jpeg->comp_info[c];
    int64_t samples_in_mcu = info->h_samp_factor * BLOCK_WIDTH(info);
    info->downsampled_width = (*width * samples_in_mcu + pixels_in_mcu - 1) / pixels_in_mcu;
  }
}

// Goes on to the image's last row, since missing data shows only when that row comes short.
static void read_last_row(j_decompress_ptr jpeg, JSAMPROW spare_row) {
  // libjpeg upsamples `max_v_samp_factor` rows at a time. A skip from within such a group can lose
  // count of the blocks that are decoded already, and then takes a valid file for a truncated one.
  while (jpeg->output_scanline < jpeg->output_height &&
         jpeg->output_scanline % jpeg->max_v_samp_factor)
    jpeg_read_scanlines(jpeg, &spare_row, 1);
  if (jpeg->output_scanline == jpeg->output_height) return;
  jpeg_skip_scanlines(jpeg, jpeg->output_height - 1 - jpeg->output_scanline);
  jpeg_read_scanlines(jpeg, &spare_row, 1);
}

static const char *read_window(Call *call, j_decompress_ptr jpeg, Bytes file, const Header *header,
                               const DecodeOptions *options, RenderPlan *plan, Pixels *part) {
  jpeg_mem_src(jpeg, file.data, file.size);
  jpeg_read_header(jpeg, TRUE);
  REQUIRE((int)jpeg->image_height == header->height && (int)jpeg->image_width == header->width,
          DAMAGED_HEADER);
  jpeg->out_color_space = header->channels == 1 && options->channels != 3 ? JCS_GRAYSCALE : JCS_RGB;
  jpeg->scale_denom = options->reduction;
  if (read_window_ourselves(call, jpeg, file, options->may_resize, plan, part)) return NULL;
  jpeg_start_decompress(jpeg);  // This reads all the scans, if there are several.
  if (!has_all_components(jpeg)) ((LibjpegDecoder *)jpeg)->warning = DAMAGED_INSIDE;

  const Taps *down = &plan->down, *across = &plan->across;
  // libjpeg estimates missing coefficients from the blocks around. It takes a window's left edge
  // for the image's when it does, so such a window starts at the image's.
  JDIMENSION left = lacks_later_scans(jpeg) ? 0 : MAX(across->start - MARGIN, 0);
  JDIMENSION width = MIN(across->end + MARGIN, jpeg->output_width) - left;
  crop_columns(jpeg, &left, &width);
  int64_t channels = jpeg->output_components, stride = width * channels;
  int64_t height = down->end - down->start;
  uint8_t *pixels = call_buffer(call, height + 1, stride);
  REQUIRE(pixels, OUT_OF_MEMORY);

  jpeg_skip_scanlines(jpeg, down->start);
  for (int64_t y = 0; y < height;) {
    JSAMPROW rows[ROWS_AT_ONCE];
    int count = MIN(height - y, ROWS_AT_ONCE);
    for (int i = 0; i < count; i++) rows[i] = pixels + (y + i) * stride;
    y += jpeg_read_scanlines(jpeg, rows, count);
  }
  if (!jpeg_has_multiple_scans(jpeg)) read_last_row(jpeg, pixels + height * stride);
  pixels += (across->start - left) * channels;
  *part = (Pixels){pixels, height, across->end - across->start, channels, stride, TF_UINT8};
  return NULL;
}

const char *decode_jpeg(Call *call, Bytes file, const Header *header, const DecodeOptions *options,
                        RenderPlan *plan, Pixels *part, const char **warning) {
  LibjpegDecoder *self = call_scratch(call, 1, sizeof(LibjpegDecoder));
  REQUIRE(self, OUT_OF_MEMORY);
  self->jpeg.err = jpeg_std_error(&self->errors);
  self->errors.error_exit = handle_error;
  self->errors.emit_message = handle_warning;
  self->progress.progress_monitor = limit_scans;
  if (!setjmp(self->on_error)) {
    jpeg_create_decompress(&self->jpeg);
    self->jpeg.progress = &self->progress;
    self->problem = read_window(call, &self->jpeg, file, header, options, plan, part);
  }
  jpeg_destroy_decompress(&self->jpeg);
  *warning = self->warning;
  return self->problem;
}

#endif
