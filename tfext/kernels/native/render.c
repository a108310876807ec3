// TfextRender, and the rendering that TfextDecode ends in. It goes along the rows as they are
// stored, so a transposed view writes each of them into a column.
#include "render.h"

#include <string.h>

#include "avx2.h"
#include "passes.h"
#include "rows.h"

typedef struct {
  Pixels image;
  size_t item_bytes;
  const Taps *down, *across;
  bool blends;  // Whether the filter mixes pixels.
  bool copies;  // If not, whether it takes consecutive ones.
  bool normalizes;
  Normalization normalization;
  const float *rgb_weights;       // Or NULL.
  Pixels resized_image;           // The whole resized image, if passes.c has made it.
  size_t pixel_bytes, row_bytes;  // Of the output.
  uint8_t *padding;               // A row of the output that is all fill.
  // Buffers for one row: after the vertical blend, after the horizontal one, before normalizing,
  // and finished.
  float *blended, *resized;
  uint8_t *pixels, *spare;
} Renderer;

const char *unpack_view(const Tensor *packed, View *view) {
  const int32_t *numbers = packed->data;
  if (packed->count == 18) {  // SavedModels hold this form, whose flips are of x alone.
    memcpy(view, numbers, offsetof(View, flip_before));
    const int32_t rest[] = {0, numbers[14], 0, numbers[15], numbers[16], numbers[17]};
    memcpy((char *)view + offsetof(View, flip_before), rest, sizeof(rest));
  } else {
    REQUIRE(packed->count * sizeof(int32_t) == sizeof(View), "the view has the wrong length");
    memcpy(view, numbers, sizeof(View));
  }
  REQUIRE(view->orientation >= 1 && view->orientation <= 8, "no such orientation");
  REQUIRE(view->filter >= 0 && view->filter < NUM_FILTERS, "no such filter");
  REQUIRE(view->size[0] >= 0 && view->size[1] >= 0, "the view has a negative size");
  return NULL;
}

static Axis axis_of(const View *view, int axis, int64_t source_size) {
  // By EXIF orientation: whether the upright y and x axes run against the stored ones.
  static const bool reversed[4][2] = {{0, 0}, {0, 1}, {1, 1}, {1, 0}};
  return (Axis){
      .source_size = source_size,
      .source_reversed = reversed[(view->orientation - 1) % 4][axis],
      .window_start = view->window_start[axis],
      .window_size = view->window_size[axis],
      .flip_before = view->flip_before[axis],
      .scaled = view->scaled[axis],
      .low = view->low[axis],
      .high = view->high[axis],
      .corner = view->corner[axis],
      .size = view->size[axis],
      .flip_after = view->flip_after[axis],
  };
}

const char *plan_view(Call *call, int64_t height, int64_t width, RenderPlan *plan) {
  REQUIRE(height <= INT32_MAX && width <= INT32_MAX, "the image is too large");
  View *view = &plan->view;
  // At its own size, each filter gives the pixels as they are.
  if (!memcmp(view->scaled, view->window_size, sizeof(view->scaled))) view->filter = NEAREST;
  bool transposed = is_transposed(view);
  Axis down = axis_of(view, transposed, height), across = axis_of(view, !transposed, width);
  TRY(find_taps(call, &down, view->filter, &plan->down));
  return find_taps(call, &across, view->filter, &plan->across);
}

Pixels crop_to_plan(Pixels image, const RenderPlan *plan) {
  size_t pixel_bytes = image.channels * TF_DataTypeSize(image.type);
  if (image.data) image.data += plan->down.start * image.stride + plan->across.start * pixel_bytes;
  image.height = plan->down.end - plan->down.start;
  image.width = plan->across.end - plan->across.start;
  return image;
}

static bool is_consecutive(const Taps *taps) {
  for (int64_t i = 0; i < taps->count; i++)
    if (taps->first[i] != i) return false;
  return true;
}

// Returns row `y` of the resized image, in the image's own type. It is written to `space`, unless
// it exists elsewhere already.
static const void *resample_row(const Renderer *self, int64_t y, void *space) {
  if (self->resized_image.data) return self->resized_image.data + y * self->resized_image.stride;
  const Pixels *image = &self->image;
  const Taps *down = self->down, *across = self->across;
  const uint8_t *row = image->data + down->first[y] * image->stride;
  if (!self->blends) {
    if (self->copies) return row;
    pick_pixels(row, across, image->channels * self->item_bytes, space);
    return space;
  }

  const float *weights = down->weights + y * down->width;
  int count = down->width;
  for (; count > 1 && weights[0] == 0; count--) {
    weights++;
    row += image->stride;
  }
  while (count > 1 && weights[count - 1] == 0) count--;
  int64_t length = image->width * image->channels;
  bool bytes = image->type == TF_UINT8;
  if (bytes)
    blend_byte_rows(row, image->stride, weights, count, length, self->blended);
  else
    blend_float_rows((const float *)row, image->stride / sizeof(float), weights, count, length,
                     self->blended);
  if (self->rgb_weights) {
    blend_rgb(self->blended, across, self->rgb_weights, space);
    return space;
  }
  blend_pixels(self->blended, across, image->channels, bytes, self->resized);
  if (!bytes) return self->resized;
  round_to_bytes(self->resized, across->count * image->channels, space);
  return space;
}

static void render_row(const Renderer *self, int64_t y, void *out) {
  int64_t length = self->across->count * self->image.channels;
  const void *row = resample_row(self, y, self->normalizes ? self->pixels : out);
  if (!self->normalizes) {
    if (row != out) memcpy(out, row, length * self->item_bytes);
  } else if (self->image.type == TF_UINT8) {
    normalize_bytes(row, &self->normalization, length, out);
  } else {
    normalize_floats(row, &self->normalization, length, out);
  }
}

// Prepares to make the rows of one frame, as they are stored. `table` may be NULL.
static const char *start_renderer(Call *call, const RenderPlan *plan, Pixels image,
                                  const Tensor *fill, const Tensor *table, Renderer *self) {
  const View *view = &plan->view;
  bool blends = mixes_pixels(view->filter), normalizes = table && table->count;
  int64_t channels = image.channels, width = view->size[!is_transposed(view)];
  REQUIRE(image.type == TF_UINT8 || image.type == TF_FLOAT || !(blends || normalizes),
          "only uint8 and float32 can be filtered or normalized");
  REQUIRE(fill->type == (normalizes ? TF_FLOAT : image.type),
          "the fill must have the output's type");
  REQUIRE(fill->count == 1 || fill->count == channels, "the fill does not fit the channels");
  size_t item_bytes = TF_DataTypeSize(image.type), pixel_bytes = channels * fill->item_bytes;
  *self = (Renderer){
      .image = image,
      .item_bytes = item_bytes,
      .down = &plan->down,
      .across = &plan->across,
      .blends = blends,
      .copies = is_consecutive(&plan->across),
      .normalizes = normalizes,
      .pixel_bytes = pixel_bytes,
      .row_bytes = width * pixel_bytes,
      .blended = call_scratch(call, blends * image.width * channels + ROW_SLACK, sizeof(float)),
      .resized = call_buffer(call, blends * width * channels + ROW_SLACK, sizeof(float)),
      .pixels = call_buffer(call, width * channels, item_bytes),
      .padding = call_buffer(call, width, pixel_bytes),
      .spare = call_buffer(call, width, pixel_bytes),
  };
  REQUIRE(self->blended && self->resized && self->pixels && self->padding && self->spare,
          OUT_OF_MEMORY);
  repeat_pixel(fill->data, fill->count * fill->item_bytes, width * channels / fill->count,
               self->padding);
  if (normalizes)
    TRY(expand_normalization(call, table, channels, width, false, &self->normalization));

  bool in_passes = view->filter > PILLOW_NEAREST && image.type == TF_UINT8;
  if (in_passes && plan->down.count && plan->across.count) {
    self->resized_image = image;
    REQUIRE(resize_in_passes(call, plan, &self->resized_image), OUT_OF_MEMORY);
  } else if (blends && image.type == TF_UINT8 && channels == 3) {
    self->rgb_weights = spread_rgb_weights(call, &plan->across);
  }
  return NULL;
}

// Returns row `y` of the output, with its padding. It is written to `space`, unless it exists
// elsewhere already.
static const uint8_t *make_row(const Renderer *self, int64_t y, uint8_t *space) {
  int64_t shown = y - self->down->before;
  if (shown < 0 || shown >= self->down->count || !self->across->count) return self->padding;
  size_t left = self->across->before * self->pixel_bytes;
  size_t right = left + self->across->count * self->pixel_bytes;
  if (!self->normalizes && right - left == self->row_bytes) return resample_row(self, shown, space);
  memcpy(space, self->padding, left);
  render_row(self, shown, space + left);
  memcpy(space + right, self->padding, self->row_bytes - right);
  return space;
}

// Writes one frame to `out`, with no gaps. With `streams` it goes around the cache.
static const char *write_dense(Call *call, const RenderPlan *plan, Pixels image, const Tensor *fill,
                               const Tensor *table, bool streams, uint8_t *out) {
  Renderer self;
  TRY(start_renderer(call, plan, image, fill, table, &self));
  bool transposed = is_transposed(&plan->view);
  int64_t height = plan->view.size[transposed], width = plan->view.size[!transposed];
  for (int64_t y = 0; y < height; y++) {
    uint8_t *target = out + y * self.row_bytes;
    const uint8_t *row = make_row(&self, y, transposed || streams ? self.spare : target);
    if (transposed)
      spread_pixels(row, width, self.pixel_bytes, height, out + y * self.pixel_bytes);
    else if (row != target)
      (streams ? stream_out : memcpy)(target, row, self.row_bytes);
  }
  return NULL;
}

const char *render_frame(Call *call, const RenderPlan *plan, Pixels part, const Tensor *fill,
                         uint8_t *out) {
  return write_dense(call, plan, part, fill, NULL, false, out);
}

const char *render_rows(Call *call, const RenderPlan *plan, Pixels part, const Tensor *fill,
                        const RowWriter *writer, const void *padding) {
  Renderer self;
  TRY(start_renderer(call, plan, part, fill, NULL, &self));
  for (int64_t y = 0; y < plan->view.size[0]; y++)
    write_row(writer, y, make_row(&self, y, self.spare), plan->view.size[1], padding);
  return NULL;
}

// Makes the call's next output. `clip` is NULL for a single image. Otherwise it is the whole input,
// and `image` is the rectangle of its first frame.
static const char *render_frames(Call *call, const RenderPlan *plan, Pixels image,
                                 const Tensor *clip, const Tensor *fill, const Tensor *table) {
  REQUIRE(fill->item_bytes, "the fill must be numeric");
  int64_t frames = clip ? clip->dims[0] : 1;
  int64_t dims[] = {frames, plan->view.size[0], plan->view.size[1], image.channels};
  uint8_t *out = call_output(call, fill->type, clip ? 4 : 3, dims + !clip);
  REQUIRE(out, OUT_OF_MEMORY);
  if (!frames || !dims[1] || !dims[2] || !dims[3]) return NULL;

  size_t frame_bytes = dims[1] * dims[2] * dims[3] * fill->item_bytes;
  bool streams = frames * frame_bytes >= MIN_STREAMED_BYTES;
  if (!clip) TRY(write_dense(call, plan, image, fill, table, streams, out));
  for (int64_t frame = 0; clip && frame < frames; frame++) {
    Call frame_call = {0};  // It has only scratch memory, which the next frame then reuses.
    Pixels part = image;
    if (part.data) part.data += frame * clip->dims[1] * image.stride;
    const char *problem =
        write_dense(&frame_call, plan, part, fill, table, streams, out + frame * frame_bytes);
    release_scratch(&frame_call.scratch);
    TRY(problem);
  }
  end_streaming();
  return NULL;
}

const char *render(Call *call, const RenderPlan *plan, Pixels part, const Tensor *fill,
                   const Tensor *normalization) {
  return render_frames(call, plan, part, NULL, fill, normalization);
}

static const char *render_tensor(Call *call) {
  const Tensor *image = &call->inputs[0], *clip = image->rank == 4 ? image : NULL;
  REQUIRE((image->rank == 3 || clip) && image->item_bytes,
          "the image must be numeric, HxWxC or TxHxWxC");
  const int64_t *dims = image->dims + image->rank - 3;
  Pixels whole = {image->data, dims[0], dims[1], dims[2], dims[1] * dims[2] * image->item_bytes,
                  image->type};
  RenderPlan plan;
  TRY(unpack_view(&call->inputs[1], &plan.view));
  TRY(plan_view(call, whole.height, whole.width, &plan));
  return render_frames(call, &plan, crop_to_plan(whole, &plan), clip, &call->inputs[2],
                       &call->inputs[3]);
}

REGISTER(render_tensor, .name = "TfextRender", .attrs = {"T: type", "Out: type"},
         .inputs = {"image: T", "view: int32", "fill: Out", "tone: float"},
         .outputs = {"rendered: Out"})
