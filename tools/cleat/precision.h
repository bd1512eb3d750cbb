#pragma once

#include <memory>
#include <string>

#include "cleat/device.h"
#include "cleat/dtype.h"
#include "platform/spec_reader.h"

namespace cleat::command {

// What "f64", "f32", "tf32" and "bf16" mean.
struct Precision {
  explicit Precision(std::string_view precision_name);

  // Opens the device, with tf32 allowed if this is tf32. `prefix` is the spec's path in its file.
  std::shared_ptr<Device> Open(const internal::LocatedSpec& located,
                               std::string_view prefix = "") const;

  std::string name;
  DType weights;  // Also the type of inputs, gradients and moments.
  DType working;  // Of products and activations.
};

}  // namespace cleat::command
