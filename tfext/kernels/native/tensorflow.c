// Python opens TensorFlow privately, so its functions are looked up by hand. Putting it in the
// global scope would expose its copy of LLVM too, on which importing PyTorch's Triton hangs.
#include "tensorflow.h"

#include <dlfcn.h>

// Releases differ in what is in this library and what is in libtensorflow_framework. The first
// depends on the second, so dlsym searches both.
#ifdef __APPLE__
#define LIBRARY "@rpath/libtensorflow_cc.2.dylib"
#else
#define LIBRARY "libtensorflow_cc.so.2"
#endif

#define DEFINE(result, name, ...) result (*name)(__VA_ARGS__);
TF_FUNCTIONS(DEFINE)

bool find_tensorflow(void) {
  void *library = dlopen(LIBRARY, RTLD_LAZY | RTLD_NOLOAD);
#define FIND(result, name, ...) &&(name = dlsym(library, #name))
  return library TF_FUNCTIONS(FIND);
}
