// Decodes and renders images straight into their places in a batch. batch.py describes the whole.
//
// TfextEmptyBatch allocates the batch, TfextRenderRows fills some of its rows in place, and
// TfextFullBatch hands it on. So several TfextRenderRows can work on one batch at once, on
// TensorFlow's own threads. Each row has a region of the batch to itself.
#include <string.h>

#include "augment.h"
#include "avx2.h"
#include "codecs.h"

// Where one row's pixels come from, as batch.py packs it.
typedef struct {
  int32_t reduction;  // For a file, as in DecodeOptions.
  // For raw pixels: where in the string they start, and their shape without the channels.
  int32_t offset, frames, height, width;
} Origin;

// The inputs of TfextRenderRows. Those from `data` to `bounds` have an entry for each row.
typedef struct {
  Tensor data, origins, views, programs, tables, ok;
  Tensor bounds;   // Where each row's region starts in the batch, and where the last one ends.
  Tensor options;  // DecodeOptions, or empty for raw pixels.
  Tensor fill, normalization;
  Tensor layout;   // BatchLayout.
  Tensor padding;  // The value that fills what an image leaves of its region.
  Tensor batch;
  Tensor rows;  // The first row to render, and the end.
} Inputs;

typedef struct {
  int32_t channels;
  int32_t height, width;  // What each frame is padded to. Zeros leave it at its own size.
  PatchLayout patches;    // A size of zeros stands for the whole frame.
} BatchLayout;

// A part of the batch that is still to be written.
typedef struct {
  uint8_t *start, *end;
} Region;

// Returns the entry of one row, for an input whose first axis counts the rows.
static Tensor entry_of(const Tensor *input, int64_t row) {
  Tensor entry = {.type = input->type, .count = input->count / input->dims[0]};
  entry.data = (const uint8_t *)input->data + row * entry.count * input->item_bytes;
  return entry;
}

static const char *find_raw_frame(Call *call, const Inputs *in, int64_t row, int64_t frame,
                                  RenderPlan *plan, Pixels *part) {
  const Origin *origin = entry_of(&in->origins, row).data;
  Bytes bytes = string_at(&in->data, row);
  int64_t channels = ((const BatchLayout *)in->layout.data)->channels;
  REQUIRE(origin->offset >= 0 && (size_t)origin->offset <= bytes.size && origin->height > 0 &&
              origin->width > 0,
          "no such raw pixels");
  int64_t stride = origin->width * channels * in->fill.item_bytes;
  int64_t available_rows = (bytes.size - origin->offset) / stride;
  REQUIRE((frame + 1) * origin->height <= available_rows, "the raw pixels are too short");
  const uint8_t *data = bytes.data + origin->offset + frame * origin->height * stride;
  Pixels whole = {data, origin->height, origin->width, channels, stride, in->fill.type};
  TRY(plan_view(call, whole.height, whole.width, plan));
  *part = crop_to_plan(whole, plan);
  return NULL;
}

// Runs the view and the program on one frame, and hands each row of the result to the writer.
static const char *write_frame(Call *call, const Inputs *in, int64_t row, const RenderPlan *plan,
                               Pixels part, const RowWriter *writer) {
  Tensor program = entry_of(&in->programs, row), tables = entry_of(&in->tables, row);
  Frame frame = {writer->out, plan->view.size[0], plan->view.size[1], part.channels, part.type};
  bool is_plain = !writer->normalizes && !writer->layout.planar && writer->layout.copies == 1 &&
                  writer->layout.width == frame.width && writer->width == frame.width;
  bool writes_in_place = is_plain && (program.count || !writer->is_large);
  if (!program.count && !is_transposed(&plan->view) && !writes_in_place)
    return render_rows(call, plan, part, &in->fill, writer, in->padding.data);

  size_t row_bytes = frame.width * frame.channels * in->fill.item_bytes;
  if (!is_plain) frame.data = call_buffer(call, frame.height, row_bytes);
  REQUIRE(frame.data, OUT_OF_MEMORY);
  TRY(render_frame(call, plan, part, &in->fill, frame.data));
  if (program.count) TRY(run_program(call, frame, &program, &tables, frame.data));
  for (int64_t y = 0; y < frame.height && !is_plain; y++)
    write_row(writer, y, frame.data + y * row_bytes, frame.width, in->padding.data);
  return NULL;
}

// Writes one frame, padded as the layout says, to the start of `region`, and moves past it.
static const char *place_frame(Call *call, const Inputs *in, int64_t row, const RenderPlan *plan,
                               Pixels part, Region *region) {
  BatchLayout layout = *(const BatchLayout *)in->layout.data;
  const int32_t *size = plan->view.size;
  int32_t height = layout.height ? layout.height : size[0];
  int32_t width = layout.width ? layout.width : size[1];
  REQUIRE(size[0] <= height && size[1] <= width && part.channels == layout.channels &&
              part.type == in->fill.type,
          "an image does not fit the layout");
  if (!layout.patches.height) layout.patches.height = height;
  if (!layout.patches.width) layout.patches.width = width;
  RowWriter writer = {
      .layout = layout.patches,
      .width = width,
      .channels = layout.channels,
      .row_type = part.type,
      .is_large = in->batch.count * in->batch.item_bytes >= MIN_STREAMED_BYTES,
      .out = region->start,
  };
  int64_t row_bytes = (int64_t)width * layout.channels * in->batch.item_bytes;
  REQUIRE((region->end - region->start) / row_bytes / height >= MAX(layout.patches.copies, 1),
          "an image does not fit its region");
  TRY(start_writer(call, &writer, height, &in->normalization));
  region->start += row_bytes * height * layout.patches.copies;

  TRY(write_frame(call, in, row, plan, part, &writer));
  for (int64_t y = size[0]; y < height; y++) write_row(&writer, y, NULL, 0, in->padding.data);
  return NULL;
}

// Renders one row of the batch. What is wrong with its file goes into `damage` or `warning`.
static const char *render_image(Call *call, const Inputs *in, int64_t row, Region *region,
                                const char **damage, const char **warning) {
  const Origin *origin = entry_of(&in->origins, row).data;
  Tensor view = entry_of(&in->views, row);
  RenderPlan plan;
  Pixels part;
  TRY(unpack_view(&view, &plan.view));
  if (!plan.view.size[0] || !plan.view.size[1]) return NULL;
  if (in->options.count) {
    DecodeOptions options;
    TRY(unpack_options(&in->options, origin->reduction, &options));
    *damage = decode_part(call, string_at(&in->data, row), &options, &plan, &part, warning);
    REQUIRE(*damage != OUT_OF_MEMORY, OUT_OF_MEMORY);
    return *damage ? NULL : place_frame(call, in, row, &plan, part, region);
  }
  for (int64_t frame = 0; frame < origin->frames; frame++) {
    TRY(find_raw_frame(call, in, row, frame, &plan, &part));
    TRY(place_frame(call, in, row, &plan, part, region));
    release_scratch(&call->scratch);  // So that the next frame reuses it.
  }
  return NULL;
}

static const char *fill_region(const Inputs *in, int64_t row, bool *ok, TF_TString *message) {
  const int64_t *bounds = (const int64_t *)in->bounds.data + row;
  REQUIRE(0 <= bounds[0] && bounds[0] <= bounds[1] && bounds[1] <= in->batch.count,
          "a region lies outside the batch");
  size_t item_bytes = in->batch.item_bytes;
  uint8_t *values = (uint8_t *)in->batch.data;
  Region region = {values + bounds[0] * item_bytes, values + bounds[1] * item_bytes};

  Call row_call = {0};  // It has only scratch memory, which the next row then reuses.
  const char *problem = NULL, *damage = NULL, *warning = NULL;
  if (((const bool *)in->ok.data)[row])
    problem = render_image(&row_call, in, row, &region, &damage, &warning);
  *ok = !damage;
  const char *text = damage ? damage : warning;
  if (text) TF_StringCopy(message, text, strlen(text));
  release_scratch(&row_call.scratch);
  repeat_pixel(in->padding.data, item_bytes, (region.end - region.start) / item_bytes,
               region.start);
  return problem;
}

static const char *check_inputs(const Inputs *in) {
  int64_t count = in->data.count;
  for (const Tensor *const *input = (const Tensor *[]){&in->origins, &in->views, &in->programs,
                                                       &in->tables, &in->ok, NULL};
       *input; input++)
    REQUIRE((*input)->rank && (*input)->dims[0] == count, "an input lacks an entry for each row");
  REQUIRE(in->origins.count * sizeof(int32_t) == count * sizeof(Origin) && in->ok.count == count &&
              in->bounds.count == count + 1 && in->rows.count == 2 && in->padding.count == 1 &&
              in->layout.count * sizeof(int32_t) == sizeof(BatchLayout),
          "an input has the wrong length");
  const int32_t *rows = in->rows.data;
  REQUIRE(0 <= rows[0] && rows[0] <= rows[1] && rows[1] <= count, "no such rows");
  int32_t channels = ((const BatchLayout *)in->layout.data)->channels;
  REQUIRE(channels > 0 && channels <= UINT16_MAX, "no such number of channels");
  REQUIRE(in->batch.type == (in->normalization.count ? TF_FLOAT : in->fill.type),
          "the batch must have the images' type, or be normalized");
  REQUIRE(!in->programs.count || in->fill.type == TF_UINT8, "only uint8 can have a program");
  return NULL;
}

static const char *render_batch_rows(Call *call) {
  Inputs in;
  _Static_assert(sizeof(in) <= sizeof(call->inputs), "MAX_INPUTS is too small");
  memcpy(&in, call->inputs, sizeof(in));
  TRY(check_inputs(&in));
  const int32_t *rows = in.rows.data;
  int64_t count = rows[1] - rows[0];
  bool *ok = call_output(call, TF_BOOL, 1, &count);
  TF_TString *messages = ok ? call_output(call, TF_STRING, 1, &count) : NULL;
  REQUIRE(messages, OUT_OF_MEMORY);
  for (int64_t i = 0; i < count; i++) TRY(fill_region(&in, rows[0] + i, &ok[i], &messages[i]));
  end_streaming();
  return NULL;
}

static const char *empty_batch(Call *call) {
  const Tensor *length = &call->inputs[0], *like = &call->inputs[1];
  REQUIRE(length->count == 1 && *(const int64_t *)length->data >= 0, "no such length");
  return call_output(call, like->type, 1, length->data) ? NULL : OUT_OF_MEMORY;
}

// Its second input only makes it wait for every TfextRenderRows. A control dependency would not do,
// as TensorFlow removes a stateless op whose results nothing reads.
static const char *full_batch(Call *call) {
  call_forward(call, 0);
  return NULL;
}

// tf.data moves a string into a batch without copying it, whatever its length.
static const char *to_bytes(Call *call) {
  const Tensor *pixels = &call->inputs[0];
  TF_TString *string = call_output(call, TF_STRING, 0, NULL);
  uint8_t *bytes = string ? string_room(string, pixels->count) : NULL;
  REQUIRE(bytes, OUT_OF_MEMORY);
  if (pixels->count) memcpy(bytes, pixels->data, pixels->count);
  return NULL;
}

#define BATCH_TYPES "{uint8, int64, float}"

// It is stateful, as TensorFlow's own Empty is, so that no optimiser shares or stores its result.
REGISTER(empty_batch, .name = "TfextEmptyBatch", .attrs = {"T: " BATCH_TYPES},
         .inputs = {"length: int64", "like: T"}, .outputs = {"batch: T"}, .is_stateful = true)
REGISTER(render_batch_rows, .name = "TfextRenderRows",
         .attrs = {"T: {uint8, int64}", "Out: " BATCH_TYPES},
         .inputs = {"data: string", "origins: int32", "views: int32", "programs: double",
                    "tables: uint8", "ok: bool", "bounds: int64", "options: int32", "fill: T",
                    "normalization: float", "layout: int32", "padding: Out", "batch: Out",
                    "rows: int32"},
         .outputs = {"decoded: bool", "messages: string"})
REGISTER(full_batch, .name = "TfextFullBatch", .attrs = {"T: " BATCH_TYPES},
         .inputs = {"batch: T", "decoded: bool"}, .outputs = {"full: T"})
REGISTER(to_bytes, .name = "TfextToBytes", .inputs = {"pixels: uint8"},
         .outputs = {"bytes: string"})
