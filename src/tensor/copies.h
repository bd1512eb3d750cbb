#pragma once

#include "tensor/tensor_impl.h"

namespace cleat::internal {

// Throws if either is undefined, or would need a gradient.
void RequireCopyable(std::string_view op, const Tensor& destination, const Tensor& source);

// Submits a Copy to the device that has to run it.
void RunCopy(std::string_view op, const Tensor& destination, const Tensor& source,
             const RowIndices& rows = {});

}  // namespace cleat::internal
