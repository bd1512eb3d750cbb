// Moves elements between strided views of any storage type and packed arrays of an arithmetic type.
#pragma once

#include "op/view.h"

namespace cleat::internal {

// T is float, double or int64_t. Elements are counted in the view's row-major order.
template <typename T>
class Elements {
 public:
  explicit Elements(const View& view) : Elements(view, view.block->host()) {}

  // `base` stands for the start of the view's block.
  Elements(const View& view, std::byte* base);

  // Where elements [first, first + count) are, if they are adjacent and already of type T.
  T* Direct(int64_t first, int64_t count) const;

  void Load(int64_t first, int64_t count, T* values) const;
  void Store(int64_t first, int64_t count, const T* values) const;

  // Whether every element is the same one.
  bool is_constant() const { return view_.rank() == 1 && view_.strides[0] == 0; }

 private:
  int64_t OffsetOf(int64_t element) const;

  template <typename Run>
  void ForEachRun(int64_t first, int64_t count, const Run& run) const;

  View view_;
  std::byte* data_;  // The first element.
};

// What `value` becomes in the integer type `dtype`.
int64_t ToInteger(double value, DType dtype);

}  // namespace cleat::internal
