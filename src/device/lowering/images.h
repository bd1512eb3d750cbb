// Gives convolution, pooling and batch norm the layouts that both backends want.
#pragma once

#include "device/plan.h"

namespace cleat::internal {

// `view` as `dtype` and packed: itself if it is, and otherwise a copy.
View AsPacked(std::string_view name, const View& view, DType dtype, Plan& plan);

// Where an op that cannot run its epilogue leaves its product, packed and as `dtype`.
class UnfusedEpilogue {
 public:
  UnfusedEpilogue(Map epilogue, DType dtype, Plan& plan);

  const View& view() const { return view_; }
  // Call after adding the op's launches.
  void Finish();

 private:
  std::optional<Map> rest_;
  View view_;
  Plan& plan_;
};

// The op without its channel sums, which a Reduce makes.
Conv WithChannelSumsApart(Conv op, Plan& plan);

// Returns false, with `plan` unchanged, if there is anything to multiply.
bool TryEmptyConv(const Conv& op, Plan& plan);

// The op as a Gemm for each tap, which any device can do in any type.
void AddConvByTaps(const Conv& op, Plan& plan);

}  // namespace cleat::internal
