// The types of the parameters of a user's kernel.
#pragma once

#include <string>
#include <vector>

#include "cleat/kernel_argument.h"
#include "opencl/programs/program_source.h"

namespace cleat::internal::opencl {

struct Backend;
struct CompiledKernel;

struct KernelParameter {
  std::string type;  // As declared, such as "real*".
  bool is_pointer = false;
  bool is_local = false;   // Whether it points at __local memory.
  NumberType number = {};  // Of it, or of what it points at. None for a struct or void.
  size_t size = 0;         // Of a value; 0 if that is unknown.
};

// Drivers need not describe a kernel that comes from a binary, so the answer is kept in the program
// cache too. Empty if the driver does not tell at all.
std::vector<KernelParameter> FindParameters(const Backend& backend, const CompiledKernel& kernel,
                                            const ProgramSource& source);

}  // namespace cleat::internal::opencl
