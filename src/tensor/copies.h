#pragma once

#include "tensor/tensor_impl.h"

namespace cleat::internal {

// Throws if either is undefined, or would need a gradient.
void RequireCopyable(std::string_view op, const Tensor& destination, const Tensor& source);

// Submits a Copy to the device that has to run it.
void RunCopy(std::string_view op, const Tensor& destination, const Tensor& source,
             const RowIndices& rows = {});

// Calls write(tensor) with `result`, or, if that is not of type `dtype`, with a stand-in that is.
template <typename Write>
void WriteAs(std::string_view op, DType dtype, const Tensor& result, const Write& write) {
  if (result.dtype() == dtype) return write(result);
  const Tensor stand_in(result.device(), result.shape(), dtype);
  write(stand_in);
  RunCopy(op, result, stand_in);
}

}  // namespace cleat::internal
