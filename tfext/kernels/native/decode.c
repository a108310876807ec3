// TfextInspect reads an image file's header, and TfextDecode renders a view of its pixels. What is
// wrong with a file is a value in their outputs.
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "codecs.h"

// A JPEG takes a bit at least for each block of 8x8. So large a lie is refused before it costs memory.
static bool is_too_short(Bytes file, const Header *header) {
  int64_t pixels = (int64_t)header->height * header->width;
  if (header->format == OTHER || pixels < 1 << 24) return false;
  int64_t for_a_bit = header->format == JPEG ? 64 : MAX_INFLATION / MAX(file.data[24], 1);
  return pixels > (int64_t)file.size * 8 * for_a_bit;
}

static const char *inspect(Call *call) {
  const Tensor *data = &call->inputs[0], *limit = &call->inputs[1], *exif = &call->inputs[2];
  REQUIRE(data->count == 1 && limit->count == 1 && exif->count == 1, "each input is one value");
  int64_t max_pixels = *(const int64_t *)limit->data;
  Bytes file = string_at(data, 0);
  Header header;
  const char *problem = read_header(file, &header);
  if (!problem && (header.format == OTHER || !header.orientation))
    problem = ask_pillow(call, file, NULL, &header, NULL);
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
  size[transposed] = header.height, size[!transposed] = header.width;
  *orientation = header.orientation, *reducible = header.format == JPEG;
  return call_verdict(call, !problem, problem);
}

static const char *read_pixels(Call *call, Bytes file, const Wanted *wanted, Plan *plan,
                               Pixels *part, const char **warning) {
  Header header;
  Pixels whole = {0};
  TRY(read_header(file, &header));
  if (header.format == OTHER) TRY(ask_pillow(call, file, wanted, &header, &whole));
  int64_t reduction = header.format == JPEG ? wanted->reduction : 1;
  const char *misfit = plan_view(call, (header.height + reduction - 1) / reduction,
                                 (header.width + reduction - 1) / reduction, plan);
  REQUIRE(!misfit, misfit == OUT_OF_MEMORY ? misfit : "is not of the size that its header states");
  if (header.format == JPEG) {
    TRY(decode_jpeg(call, file, &header, wanted, plan, part, warning));
  } else {
    if (header.format == PNG) TRY(decode_png(call, file, wanted, plan->down.end, &whole));
    *part = part_read(whole, plan);
  }
  int channels = wanted->channels ? wanted->channels : header.channels;
  return convert_pixels(call, part, wanted->stored ? part->channels : channels, wanted)
             ? NULL
             : OUT_OF_MEMORY;
}

static const char *decode(Call *call) {
  const Tensor *data = &call->inputs[0], *options = &call->inputs[2];
  const Tensor *fill = &call->inputs[3], *tone = &call->inputs[4];
  REQUIRE(data->count == 1, "it takes one file");
  size_t given = options->count * sizeof(int32_t);
  REQUIRE(given == sizeof(Wanted) || given == offsetof(Wanted, may_resize),
          "the options have the wrong length");
  const Wanted *wanted = memcpy(&(Wanted){0}, options->data, given);
  int32_t reduction = wanted->reduction;
  REQUIRE((uint32_t)wanted->channels <= 4 && (uint32_t)wanted->wide <= 1 &&
              !(wanted->stored && wanted->flattens) &&
              (reduction == 1 || reduction == 2 || reduction == 4 || reduction == 8),
          "no such options");
  REQUIRE(has_deflate(), "libdeflate is missing: call tfext.ops.load_kernels() first");

  Plan plan;
  Pixels part;
  const char *warning = NULL;
  TRY(unpack_view(&call->inputs[1], &plan.view));
  const char *problem = read_pixels(call, string_at(data, 0), wanted, &plan, &part, &warning);
  REQUIRE(problem != OUT_OF_MEMORY, OUT_OF_MEMORY);
  if (problem) {  // All padding, in the shape that the graph expects.
    int64_t columns = tone->rank == 2 ? tone->dims[1] : 1;
    part = (Pixels){.channels = wanted->channels ? wanted->channels : MAX(fill->count, columns),
                    .type = wanted->wide ? TF_UINT16 : TF_UINT8};
    plan.down = plan.across = (Taps){0};
  }
  TRY(render(call, &plan, part, fill, tone));
  return call_verdict(call, !problem, problem ? problem : warning);
}

REGISTER(inspect, .name = "TfextInspect",
         .inputs = {"data: string", "max_pixels: int64", "exif: bool"},
         .outputs = {"size: int32", "orientation: int32", "reducible: bool", "sound: bool",
                     "note: string"})
REGISTER(decode, .name = "TfextDecode", .attrs = {"Out: {uint8, uint16, float}"},
         .inputs = {"data: string", "view: int32", "options: int32", "fill: Out", "tone: float"},
         .outputs = {"pixels: Out", "sound: bool", "note: string"})
