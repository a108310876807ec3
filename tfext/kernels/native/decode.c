// TfextInspect reads an image file's header, and TfextDecode renders a view of its pixels. Neither
// throws for a damaged file: their last two outputs say whether it is ok, and why not.
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "codecs.h"

static const char *inspect(Call *call) {
  const Tensor *data = &call->inputs[0], *limit = &call->inputs[1], *exif = &call->inputs[2];
  REQUIRE(data->count == 1 && limit->count == 1 && exif->count == 1, "each input is one value");
  int64_t max_pixels = *(const int64_t *)limit->data;
  Bytes file = string_at(data, 0);
  Header header;
  const char *problem = read_header(file, &header);
  if (!problem && (header.format == OTHER || !header.orientation))
    problem = decode_with_pillow(call, file, NULL, &header, NULL);
  REQUIRE(problem != OUT_OF_MEMORY, OUT_OF_MEMORY);
  char refusal[128];
  if (!problem && (int64_t)header.height * header.width > max_pixels) {
    snprintf(refusal, sizeof(refusal), "declares %dx%d pixels, more than max_pixels=%" PRId64,
             header.height, header.width, max_pixels);
    problem = refusal;
  }
  if (!problem && is_too_short(file, &header)) problem = "is truncated: too short for its pixels";
  if (problem) header = (Header){OTHER, 1, 1, 1, 1};
  if (!*(const bool *)exif->data) header.orientation = 1;

  int32_t *size = call_output(call, TF_INT32, 1, (int64_t[]){2});
  int32_t *orientation = size ? call_output(call, TF_INT32, 0, NULL) : NULL;
  bool *reducible = orientation ? call_output(call, TF_BOOL, 0, NULL) : NULL;
  REQUIRE(reducible, OUT_OF_MEMORY);
  bool transposed = header.orientation > 4;
  size[transposed] = header.height;
  size[!transposed] = header.width;
  *orientation = header.orientation;
  *reducible = header.format == JPEG;
  return call_output_status(call, !problem, problem);
}

const char *decode_part(Call *call, Bytes file, const DecodeOptions *options, RenderPlan *plan,
                        Pixels *part, const char **warning) {
  Header header;
  Pixels whole = {0};
  TRY(read_header(file, &header));
  if (header.format == OTHER) TRY(decode_with_pillow(call, file, options, &header, &whole));
  int64_t reduction = header.format == JPEG ? options->reduction : 1;
  const char *plan_problem = plan_view(call, (header.height + reduction - 1) / reduction,
                                       (header.width + reduction - 1) / reduction, plan);
  REQUIRE(!plan_problem, plan_problem == OUT_OF_MEMORY
                             ? plan_problem
                             : "is not of the size that its header states");
  if (header.format == JPEG) {
    TRY(decode_jpeg(call, file, &header, options, plan, part, warning));
  } else {
    if (header.format == PNG) TRY(decode_png(call, file, options, plan->down.end, &whole));
    *part = crop_to_plan(whole, plan);
  }
  int channels = options->channels ? options->channels : header.channels;
  return convert_pixels(call, part, options->stored ? part->channels : channels, options)
             ? NULL
             : OUT_OF_MEMORY;
}

const char *unpack_options(const Tensor *packed, int32_t reduction, DecodeOptions *options) {
  size_t given_bytes = packed->count * sizeof(int32_t);
  REQUIRE(
      given_bytes == sizeof(DecodeOptions) || given_bytes == offsetof(DecodeOptions, may_resize),
      "the options have the wrong length");
  *options = (DecodeOptions){0};
  memcpy(options, packed->data, given_bytes);
  if (reduction) options->reduction = reduction;
  reduction = options->reduction;
  REQUIRE((uint32_t)options->channels <= 4 && (uint32_t)options->wide <= 1 &&
              !(options->stored && options->flattens) &&
              (reduction == 1 || reduction == 2 || reduction == 4 || reduction == 8),
          "no such options");
  REQUIRE(has_deflate(), "libdeflate is missing: call tfext.ops.load_kernels() first");
  return NULL;
}

static const char *decode(Call *call) {
  const Tensor *data = &call->inputs[0];
  const Tensor *fill = &call->inputs[3], *normalization = &call->inputs[4];
  REQUIRE(data->count == 1, "it takes one file");
  DecodeOptions options;
  TRY(unpack_options(&call->inputs[2], 0, &options));

  RenderPlan plan;
  Pixels part;
  const char *warning = NULL;
  TRY(unpack_view(&call->inputs[1], &plan.view));
  const char *problem = decode_part(call, string_at(data, 0), &options, &plan, &part, &warning);
  REQUIRE(problem != OUT_OF_MEMORY, OUT_OF_MEMORY);
  if (problem) {  // The output is then all padding, in the shape that the graph expects.
    int64_t columns = normalization->rank == 2 ? normalization->dims[1] : 1;
    part = (Pixels){.channels = options.channels ? options.channels : MAX(fill->count, columns),
                    .type = options.wide ? TF_UINT16 : TF_UINT8};
    plan.down = plan.across = (Taps){0};
  }
  TRY(render(call, &plan, part, fill, normalization));
  return call_output_status(call, !problem, problem ? problem : warning);
}

REGISTER(inspect, .name = "TfextInspect",
         .inputs = {"data: string", "max_pixels: int64", "exif: bool"},
         .outputs = {"size: int32", "orientation: int32", "reducible: bool", "sound: bool",
                     "note: string"})
REGISTER(decode, .name = "TfextDecode", .attrs = {"Out: {uint8, uint16, float}"},
         .inputs = {"data: string", "view: int32", "options: int32", "fill: Out", "tone: float"},
         .outputs = {"pixels: Out", "sound: bool", "note: string"})
