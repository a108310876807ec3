// Connects kernels to TensorFlow's C API: it registers them, and runs each call.
#include "kernel.h"

#include <stdlib.h>
#include <string.h>

#include "pool.h"

const char OUT_OF_MEMORY[] = "not enough memory";

Bytes string_at(const Tensor *strings, int64_t index) {
  const TF_TString *string = (const TF_TString *)strings->data + index;
  return (Bytes){(const uint8_t *)TF_StringGetDataPointer(string), TF_StringGetSize(string)};
}

// The string takes over the buffer. Its last byte is for a NUL, and no part of the capacity.
static uint8_t *set_string(TF_TString *string, size_t size, Buffer buffer) {
  char *data = buffer.data;
  if (!data) return NULL;
  data[size] = 0;
  *string = (TF_TString){size << 2 | TF_TSTR_LARGE, buffer.capacity - 1, data};
  return (uint8_t *)data;
}

uint8_t *string_room(TF_TString *string, size_t size) {
  return set_string(string, size, (Buffer){malloc(size + 1), size + 1});
}

uint8_t *pooled_string_room(TF_TString *string, size_t size) {
  if (size < MIN_POOLED_STRING_BYTES) return string_room(string, size);
  return set_string(string, size, pool_acquire(size + 1));
}

// A string that TensorFlow has moved elsewhere is empty here, and its new owner frees its buffer.
static void release_strings(void *data, size_t bytes, void *unused) {
  (void)unused;
  TF_TString *strings = data;
  for (size_t i = 0; i < bytes / sizeof(TF_TString); i++) {
    TF_TString string = strings[i];
    if ((string.size_and_form & TF_TSTR_FORM_MASK) != TF_TSTR_LARGE) continue;
    if (string.capacity >= MIN_POOLED_STRING_BYTES)
      pool_release((Buffer){string.data, string.capacity + 1});
    else
      free(string.data);
  }
  free(strings);
}

TF_TString *call_output_pooled_strings(Call *call, const Tensor *like) {
  if (!like->count) return call_output(call, TF_STRING, like->rank, like->dims);
  size_t bytes = like->count * sizeof(TF_TString);
  void *strings;
  if (posix_memalign(&strings, TENSOR_ALIGNMENT, bytes)) return NULL;
  memset(strings, 0, bytes);  // All zeros are an empty string.
  TF_Tensor *tensor =
      TF_NewTensor(TF_STRING, like->dims, like->rank, strings, bytes, release_strings, NULL);
  if (!tensor) return NULL;
  TF_SetOutput(call->context, call->num_outputs, tensor, call->status);
  call->outputs[call->num_outputs++] = tensor;
  return strings;
}

static void release_output(void *data, size_t bytes, void *capacity) {
  (void)bytes;
  pool_release((Buffer){data, (size_t)capacity});
}

void *call_output(Call *call, TF_DataType type, int rank, const int64_t *dims) {
  size_t bytes = type == TF_STRING ? sizeof(TF_TString) : TF_DataTypeSize(type);
  for (int axis = 0; axis < rank; axis++)
    if (__builtin_mul_overflow(bytes, dims[axis], &bytes)) return NULL;
  int index = call->num_outputs;
  TF_Tensor *tensor;
  if (bytes < MIN_POOLED_BYTES || type == TF_STRING) {
    tensor = TF_AllocateOutput(call->context, index, type, dims, rank, bytes, call->status);
  } else {
    Buffer buffer = pool_acquire(bytes);
    if (!buffer.data) return NULL;
    tensor =
        TF_NewTensor(type, dims, rank, buffer.data, bytes, release_output, (void *)buffer.capacity);
    if (tensor) TF_SetOutput(call->context, index, tensor, call->status);
  }
  if (!tensor) return NULL;
  call->outputs[call->num_outputs++] = tensor;
  return bytes ? TF_TensorData(tensor) : (void *)call;  // An empty tensor has no address.
}

void call_forward(Call *call, int input) {
  TF_SetOutput(call->context, 0, call->input_handles[input], call->status);
}

const char *call_output_status(Call *call, bool ok, const char *message) {
  bool *flag = call_output(call, TF_BOOL, 0, NULL);
  TF_TString *text = flag ? call_output(call, TF_STRING, 0, NULL) : NULL;
  REQUIRE(text, OUT_OF_MEMORY);
  *flag = ok;
  if (message) TF_StringCopy(text, message, strlen(message));
  return NULL;
}

static const char *describe(const TF_Tensor *handle, Tensor *tensor) {
  tensor->type = TF_TensorType(handle);
  tensor->rank = TF_NumDims(handle);
  tensor->count = TF_TensorElementCount(handle);
  tensor->item_bytes = TF_DataTypeSize(tensor->type);
  tensor->data = TF_TensorData(handle);
  REQUIRE(tensor->rank <= MAX_RANK, "an input has too many axes");
  for (int axis = 0; axis < tensor->rank; axis++) tensor->dims[axis] = TF_Dim(handle, axis);
  return NULL;
}

void call_kernel(Kernel *kernel, TF_OpKernelContext *context) {
  Call call = {.num_inputs = TF_NumInputs(context), .context = context, .status = TF_NewStatus()};
  TF_Tensor **handles = call.input_handles;

  const char *problem = call.num_inputs > MAX_INPUTS ? "too many inputs" : NULL;
  for (int i = 0; i < call.num_inputs && !problem; i++) {
    TF_GetInput(context, i, &handles[i], call.status);
    problem = handles[i] ? describe(handles[i], &call.inputs[i]) : "an input is missing";
  }
  if (!problem) problem = kernel(&call);
  if (problem) {
    TF_Code code = problem == OUT_OF_MEMORY ? TF_RESOURCE_EXHAUSTED : TF_INVALID_ARGUMENT;
    TF_SetStatus(call.status, code, problem);
    TF_OpKernelContext_Failure(context, call.status);
  }

  for (int i = 0; i < call.num_outputs; i++) TF_DeleteTensor(call.outputs[i]);
  for (int i = 0; i < MAX_INPUTS && handles[i]; i++) TF_DeleteTensor(handles[i]);
  release_scratch(&call.scratch);
  TF_DeleteStatus(call.status);
}

void register_kernel(const Signature *signature, void (*compute)(void *, TF_OpKernelContext *)) {
  if (!find_tensorflow()) return;
  TF_Status *status = TF_NewStatus();
  TF_OpDefinitionBuilder *op = TF_NewOpDefinitionBuilder(signature->name);
  for (const char *const *attr = signature->attrs; *attr; attr++)
    TF_OpDefinitionBuilderAddAttr(op, *attr);
  for (const char *const *input = signature->inputs; *input; input++)
    TF_OpDefinitionBuilderAddInput(op, *input);
  for (const char *const *output = signature->outputs; *output; output++)
    TF_OpDefinitionBuilderAddOutput(op, *output);
  // TensorFlow 2.21 ignores the flag, and makes the op stateful at any call.
  if (signature->is_stateful) TF_OpDefinitionBuilderSetIsStateful(op, true);
  // The Python wrappers know the shapes, and set them.
  TF_OpDefinitionBuilderSetShapeInferenceFunction(op, TF_ShapeInferenceContextSetUnknownShape);
  TF_RegisterOpDefinition(op, status);
  TF_RegisterKernelBuilder(
      signature->name, TF_NewKernelBuilder(signature->name, "CPU", NULL, compute, NULL), status);
  TF_DeleteStatus(status);
}
