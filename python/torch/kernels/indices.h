// The list of indices in x[i, :, mask].
#pragma once

#include "kernels/kernel.h"

namespace cleat::glue {

inline ops::View IndicesOf(const at::Tensor& indices) {
  Need(indices.scalar_type() == at::kLong || indices.scalar_type() == at::kInt);
  return WithAnAxis(indices);
}

inline bool IsMask(const at::Tensor& index) {
  return index.scalar_type() == at::kBool || index.scalar_type() == at::kByte;
}

// What cleat takes for a tensor and such a list. It waits for the count of each mask.
class IndexList {
 public:
  IndexList(const at::Tensor& x, c10::ArrayRef<c10::IValue> list);

  const ops::MultiIndexInputs& inputs() const { return inputs_; }

 private:
  std::vector<at::Tensor> indices_;
  ops::MultiIndexInputs inputs_;
};

}  // namespace cleat::glue
