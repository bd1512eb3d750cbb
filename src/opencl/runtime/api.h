// OpenCL's C++ bindings, with status codes turned into cleat's errors. Slow to compile, so only the
// files that call the driver include this.
#pragma once

#include <CL/opencl.hpp>
#include <string>
#include <string_view>

namespace cleat::internal::opencl {

std::string StatusName(cl_int status);  // "CL_INVALID_VALUE (-30)"

[[noreturn]] void ThrowStatus(cl_int status, std::string_view call);

inline void Check(cl_int status, std::string_view call) {
  if (status != CL_SUCCESS) ThrowStatus(status, call);
}

// A property of a platform, device, queue or the like. By itself, getInfo gives zero on failure.
template <cl_uint kName, typename Object>
auto InfoOf(const Object& object) {
  cl_int status = CL_SUCCESS;
  auto value = object.template getInfo<kName>(&status);
  Check(status, "A query to the driver");
  return value;
}

// CL_COMPLETE, a positive state on the way to it, or a negative error.
cl_int StatusOf(const cl::Event& event);
cl_int WaitForOutcome(const cl::Event& event);

}  // namespace cleat::internal::opencl
