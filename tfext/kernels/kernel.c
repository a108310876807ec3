#include "kernel.h"

#include <stdlib.h>

#include "pool.h"

const char OUT_OF_MEMORY[] = "not enough memory";

static void release_output(void *data, size_t bytes, void *unused) {
  (void)unused;
  pool_release(data, bytes);
}

void *call_output(Call *call, TF_DataType type, int rank, const int64_t *dims) {
  size_t bytes = TF_DataTypeSize(type);
  for (int axis = 0; axis < rank; axis++)
    if (__builtin_mul_overflow(bytes, dims[axis], &bytes)) return NULL;
  void *data = pool_acquire(bytes);
  if (data) call->output = TF_NewTensor(type, dims, rank, data, bytes, release_output, NULL);
  return call->output ? data : NULL;
}

void *call_scratch(Call *call, size_t count, size_t item_bytes) {
  if (call->num_scratch == MAX_SCRATCH) return NULL;
  return call->scratch[call->num_scratch++] = calloc(MAX(count, 1), item_bytes);
}

static const char *describe(const TF_Tensor *handle, Tensor *tensor) {
  tensor->type = TF_TensorType(handle);
  tensor->rank = TF_NumDims(handle);
  tensor->count = TF_TensorElementCount(handle);
  tensor->item_bytes = TF_DataTypeSize(tensor->type);
  tensor->data = TF_TensorData(handle);
  REQUIRE(tensor->rank <= MAX_RANK, "an input has too many axes");
  REQUIRE(tensor->item_bytes > 0, "an input is not numeric");
  for (int axis = 0; axis < tensor->rank; axis++) tensor->dims[axis] = TF_Dim(handle, axis);
  return NULL;
}

void call_kernel(Kernel *kernel, TF_OpKernelContext *context) {
  TF_Status *status = TF_NewStatus();
  TF_Tensor *handles[MAX_INPUTS] = {0};
  Call call = {.num_inputs = TF_NumInputs(context)};

  const char *problem = call.num_inputs > MAX_INPUTS ? "too many inputs" : NULL;
  for (int i = 0; i < call.num_inputs && !problem; i++) {
    TF_GetInput(context, i, &handles[i], status);
    problem = handles[i] ? describe(handles[i], &call.inputs[i]) : "an input is missing";
  }
  if (!problem) problem = kernel(&call);

  if (problem)
    TF_SetStatus(status, problem == OUT_OF_MEMORY ? TF_RESOURCE_EXHAUSTED : TF_INVALID_ARGUMENT,
                 problem);
  else
    TF_SetOutput(context, 0, call.output, status);
  if (TF_GetCode(status) != TF_OK) TF_OpKernelContext_Failure(context, status);

  if (call.output) TF_DeleteTensor(call.output);
  for (int i = 0; i < MAX_INPUTS && handles[i]; i++) TF_DeleteTensor(handles[i]);
  for (int i = 0; i < call.num_scratch; i++) free(call.scratch[i]);
  TF_DeleteStatus(status);
}

void register_kernel(const Signature *signature, void (*compute)(void *, TF_OpKernelContext *)) {
  TF_Status *status = TF_NewStatus();
  TF_OpDefinitionBuilder *op = TF_NewOpDefinitionBuilder(signature->name);
  for (const char *const *attr = signature->attrs; *attr; attr++)
    TF_OpDefinitionBuilderAddAttr(op, *attr);
  for (const char *const *input = signature->inputs; *input; input++)
    TF_OpDefinitionBuilderAddInput(op, *input);
  TF_OpDefinitionBuilderAddOutput(op, signature->output);
  // The Python wrappers know the shapes, and set them.
  TF_OpDefinitionBuilderSetShapeInferenceFunction(op, TF_ShapeInferenceContextSetUnknownShape);
  TF_RegisterOpDefinition(op, status);
  TF_RegisterKernelBuilder(signature->name,
                           TF_NewKernelBuilder(signature->name, "CPU", NULL, compute, NULL), status);
  TF_DeleteStatus(status);
}
