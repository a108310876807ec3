// Python opens TensorFlow privately, so its functions are looked up by hand. Putting it in the
// global scope would expose its copy of LLVM too, on which importing PyTorch's Triton hangs.
#include "tensorflow.h"

#include <dlfcn.h>

#ifdef __APPLE__
#define FRAMEWORK "@rpath/libtensorflow_framework.2.dylib"
#else
#define FRAMEWORK "libtensorflow_framework.so.2"
#endif

#define DEFINE(result, name, ...) result (*name)(__VA_ARGS__);
TF_FUNCTIONS(DEFINE)

bool find_tensorflow(void) {
  void *framework = dlopen(FRAMEWORK, RTLD_LAZY | RTLD_NOLOAD);
#define FIND(result, name, ...) &&(name = dlsym(framework, #name))
  return framework TF_FUNCTIONS(FIND);
}
