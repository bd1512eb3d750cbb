#pragma once

#include <memory>
#include <string>
#include <vector>

#include "cleat/device.h"
#include "cleat/kernel_argument.h"
#include "cleat/shape.h"

namespace cleat {

namespace internal::opencl {
struct CompiledKernel;
}  // namespace internal::opencl

// A kernel of your own, in OpenCL C. Cheap to copy, and safe to call from many threads.
class Kernel {
 public:
  // Builds `source` through the program cache, once for all of its kernels, and finds `name` in it.
  // The cache does not see files that the source includes. Throws DeviceFailure with the compiler's
  // log, InvalidArgument if there is no such kernel, and Unsupported if `device` is not OpenCL's.
  Kernel(std::shared_ptr<Device> device, const std::string& source, const std::string& name,
         const std::string& options = "");

  // Submits the kernel, ordered and recordable like any op, over `global` work-items in one to
  // three dimensions. `local` divides it; if empty, the driver chooses. An empty range does
  // nothing.
  //
  // The kernel has one parameter for each argument, and then every offset must be 0. Or it has, in
  // addition, a `long` after each block's pointer, which receives the offset. Blocks are in
  // kDevice. A `__local` pointer takes LocalMemory(bytes). Together with the kernel's own `__local`
  // arrays, those must fit in DeviceInfo::local_memory_bytes.
  //
  // Throws InvalidArgument if a number or a tensor does not have its parameter's type. Integers may
  // differ in sign, as long as a value keeps its meaning. A tensor also suits a pointer to vectors
  // of its type, to a struct or to void, and one of halves suits a pointer to ushort.
  void Run(const Shape& global, const std::vector<KernelArgument>& arguments,
           const Shape& local = {}) const;

 private:
  std::shared_ptr<Device> device_;
  internal::opencl::CompiledKernel* compiled_;
};

}  // namespace cleat
