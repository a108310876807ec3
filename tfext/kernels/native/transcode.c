// TfextTranscode converts JSON and .npy files to tf.train.Examples, by calling transcoding.py.
#include <string.h>

#include "hook.h"
#include "kernel.h"

// transcoding.py declares the same struct.
typedef struct {
  Bytes description;  // JSON that describes the columns.
  Bytes *files;
  int64_t count;
  TF_TString *outputs[2];  // The examples and the messages.
  // Python calls this to set each output string. It returns false if memory is short.
  bool (*deliver)(void *request, int64_t output, int64_t row, const char *data, size_t size);
  bool is_answered;
} TranscodeRequest;

static Hook transcoder = {PTHREAD_RWLOCK_INITIALIZER, NULL};

EXPORTED void tfext_use_transcoder(void (*answer)(void *)) { set_hook(&transcoder, answer); }

static bool deliver(void *request, int64_t output, int64_t row, const char *data, size_t size) {
  uint8_t *content =
      size ? string_room(((TranscodeRequest *)request)->outputs[output] + row, size) : NULL;
  if (content) memcpy(content, data, size);
  return content || !size;
}

static const char *transcode(Call *call) {
  const Tensor *files = &call->inputs[0], *description = &call->inputs[1];
  REQUIRE(description->count == 1, "it takes one description");
  TranscodeRequest request = {string_at(description, 0), NULL, files->count, {0}, deliver, false};
  for (int i = 0; i < 2; i++)
    REQUIRE(request.outputs[i] = call_output(call, TF_STRING, 1, &files->count), OUT_OF_MEMORY);
  REQUIRE(request.files = call_buffer(call, files->count + 1, sizeof(Bytes)), OUT_OF_MEMORY);
  for (int64_t i = 0; i < files->count; i++) request.files[i] = string_at(files, i);
  REQUIRE(call_hook(&transcoder, &request), "it needs Python: call tfext.ops.load_kernels() first");
  return request.is_answered ? NULL : OUT_OF_MEMORY;
}

REGISTER(transcode, .name = "TfextTranscode", .inputs = {"files: string", "wanted: string"},
         .outputs = {"examples: string", "notes: string"})
