#pragma once

#include <string>
#include <string_view>

#include "base/text.h"
#include "cleat/dtype.h"

namespace cleat::internal::job {

// What "f64", "f32", "tf32" and "bf16" mean. AllowTf32 does the device's part.
struct Precision {
  explicit Precision(std::string_view precision_name)
      : name(Lowercase(precision_name)),
        weights(name == "f64" ? DType::kF64 : DType::kF32),
        working(name == "bf16" ? DType::kBF16 : weights) {}

  std::string name;
  DType weights;  // Also the type of inputs, gradients and moments.
  DType working;  // Of matmuls and activations.
};

}  // namespace cleat::internal::job
