// The part of TensorFlow's stable C API that the kernels call. Declaring it here lets them build
// without TensorFlow, and one build serve every release.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum {
  TF_FLOAT = 1,
  TF_DOUBLE = 2,
  TF_INT32 = 3,
  TF_UINT8 = 4,
  TF_STRING = 7,
  TF_BOOL = 10,
  TF_UINT16 = 17
} TF_DataType;
typedef enum { TF_OK = 0, TF_INVALID_ARGUMENT = 3, TF_RESOURCE_EXHAUSTED = 8 } TF_Code;

typedef struct TF_KernelBuilder TF_KernelBuilder;
typedef struct TF_OpDefinitionBuilder TF_OpDefinitionBuilder;
typedef struct TF_OpKernelConstruction TF_OpKernelConstruction;
typedef struct TF_OpKernelContext TF_OpKernelContext;
typedef struct TF_ShapeInferenceContext TF_ShapeInferenceContext;
typedef struct TF_Status TF_Status;
typedef struct TF_Tensor TF_Tensor;
// A string in its form for long contents. ctstring.h makes this layout part of the API.
typedef struct {
  size_t size_and_form, capacity;
  char *data;  // From malloc.
} TF_TString;
enum { TF_TSTR_LARGE = 1, TF_TSTR_FORM_MASK = 3 };

// Calls X with the result type, the name and the parameters of each function.
#define TF_FUNCTIONS(X) \
  X(TF_Status *, TF_NewStatus, void) \
  X(void, TF_DeleteStatus, TF_Status *) \
  X(void, TF_SetStatus, TF_Status *, TF_Code, const char *message) \
  X(TF_Code, TF_GetCode, const TF_Status *) \
  X(TF_Tensor *, TF_NewTensor, TF_DataType, const int64_t *dims, int rank, void *data, \
    size_t bytes, void (*release)(void *data, size_t bytes, void *arg), void *arg) \
  X(void, TF_DeleteTensor, TF_Tensor *) \
  X(TF_DataType, TF_TensorType, const TF_Tensor *) \
  X(int, TF_NumDims, const TF_Tensor *) \
  X(int64_t, TF_Dim, const TF_Tensor *, int axis) \
  X(int64_t, TF_TensorElementCount, const TF_Tensor *) \
  X(void *, TF_TensorData, const TF_Tensor *) \
  X(size_t, TF_DataTypeSize, TF_DataType) \
  X(void, TF_StringCopy, TF_TString *, const char *source, size_t bytes) \
  X(const char *, TF_StringGetDataPointer, const TF_TString *) \
  X(size_t, TF_StringGetSize, const TF_TString *) \
  X(TF_OpDefinitionBuilder *, TF_NewOpDefinitionBuilder, const char *name) \
  X(void, TF_OpDefinitionBuilderAddAttr, TF_OpDefinitionBuilder *, const char *spec) \
  X(void, TF_OpDefinitionBuilderAddInput, TF_OpDefinitionBuilder *, const char *spec) \
  X(void, TF_OpDefinitionBuilderAddOutput, TF_OpDefinitionBuilder *, const char *spec) \
  X(void, TF_OpDefinitionBuilderSetIsStateful, TF_OpDefinitionBuilder *, bool) \
  X(void, TF_OpDefinitionBuilderSetShapeInferenceFunction, TF_OpDefinitionBuilder *, \
    void (*infer)(TF_ShapeInferenceContext *, TF_Status *)) \
  X(void, TF_ShapeInferenceContextSetUnknownShape, TF_ShapeInferenceContext *, TF_Status *) \
  X(void, TF_RegisterOpDefinition, TF_OpDefinitionBuilder *, TF_Status *) \
  X(TF_KernelBuilder *, TF_NewKernelBuilder, const char *op, const char *device, \
    void *(*create)(TF_OpKernelConstruction *), void (*compute)(void *, TF_OpKernelContext *), \
    void (*destroy)(void *)) \
  X(void, TF_RegisterKernelBuilder, const char *name, TF_KernelBuilder *, TF_Status *) \
  X(int, TF_NumInputs, TF_OpKernelContext *) \
  X(void, TF_GetInput, TF_OpKernelContext *, int index, TF_Tensor **, TF_Status *) \
  X(TF_Tensor *, TF_AllocateOutput, TF_OpKernelContext *, int index, TF_DataType, \
    const int64_t *dims, int rank, size_t bytes, TF_Status *) \
  X(void, TF_SetOutput, TF_OpKernelContext *, int index, const TF_Tensor *, TF_Status *) \
  X(void, TF_OpKernelContext_Failure, TF_OpKernelContext *, TF_Status *)

#define DECLARE(result, name, ...) extern result (*name)(__VA_ARGS__);
TF_FUNCTIONS(DECLARE)

// Looks them all up in the TensorFlow that the process has loaded, and tells whether it could.
bool find_tensorflow(void);
