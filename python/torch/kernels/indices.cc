#include "kernels/indices.h"

namespace cleat::glue {

IndexList::IndexList(const at::Tensor& x, c10::ArrayRef<c10::IValue> list) {
  at::DimVector indexed;
  at::DimVector order;
  int64_t axis = 0;
  for (const c10::IValue& entry : list) {
    if (entry.isNone() || !entry.toTensor().defined()) {
      order.push_back(axis++);
      continue;
    }
    const at::Tensor& index = entry.toTensor();
    if (!IsMask(index)) {
      indices_.push_back(index.to(x.device()));
    } else {
      Need(index.dim() > 0 && axis + index.dim() <= x.dim() &&
           x.sizes().slice(axis, index.dim()) == index.sizes());
      for (const at::Tensor& each : index.nonzero().to(x.device()).unbind(1))
        indices_.push_back(each);
    }
    while (indexed.size() < indices_.size()) indexed.push_back(axis++);
  }
  Need(!indexed.empty() && axis <= x.dim());
  while (axis < x.dim()) order.push_back(axis++);
  // As in NumPy, axes that are not neighbours go to the front.
  const bool are_neighbours = indexed.back() - indexed.front() + 1 == std::ssize(indexed);
  inputs_.axis = are_neighbours ? static_cast<int>(indexed.front()) : 0;
  order.insert(order.begin() + inputs_.axis, indexed.begin(), indexed.end());
  inputs_.x = ViewOf(x).Permuted(ShapeFor(order));
  for (const at::Tensor& index : indices_) {
    IndicesOf(index);
    inputs_.indices.push_back(ViewOf(index));
  }
}

}  // namespace cleat::glue
