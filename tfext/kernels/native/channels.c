// TfextJoinChannels is tf.concat along the last axis, without its call to memcpy for each pixel.
#include "kernel.h"

INLINE void scatter(const float *restrict in, int64_t channels, int64_t pixels, int64_t stride,
                    float *restrict out) {
  for (int64_t pixel = 0; pixel < pixels; pixel++, in += channels, out += stride)
    for (int64_t channel = 0; channel < channels; channel++) out[channel] = in[channel];
}

static const char *join_channels(Call *call) {
  enum { BLOCK = 512 };  // Pixels whose output stays in the cache while every part is copied.
  int64_t pixels = call->inputs[0].dims[0], stride = 0;
  for (const Tensor *part = call->inputs; part < call->inputs + call->num_inputs; part++) {
    REQUIRE(part->rank == 2 && part->dims[0] == pixels, "the parts differ in size");
    stride += part->dims[1];
  }
  float *out = call_output(call, TF_FLOAT, 2, (int64_t[]){pixels, stride});
  REQUIRE(out, OUT_OF_MEMORY);
  for (int64_t start = 0; start < pixels; start += BLOCK) {
    float *target = out + start * stride;
    for (const Tensor *part = call->inputs; part < call->inputs + call->num_inputs; part++) {
      int64_t channels = part->dims[1], count = MIN(BLOCK, pixels - start);
      const float *source = (const float *)part->data + start * channels;
      switch (channels) {
        case 1: scatter(source, 1, count, stride, target); break;
        case 3: scatter(source, 3, count, stride, target); break;
        default: scatter(source, channels, count, stride, target);
      }
      target += channels;
    }
  }
  return NULL;
}

REGISTER(join_channels, .name = "TfextJoinChannels", .attrs = {"N: int >= 1"},
         .inputs = {"parts: N * float"}, .outputs = {"joined: float"})
