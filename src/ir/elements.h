// Moves elements between strided views of any storage type and packed arrays of an arithmetic type.
#pragma once

#include <vector>

#include "ir/view.h"

namespace cleat::internal {

// Converts `count` elements. Strides count elements too.
using Converter = void (*)(void* to, int64_t to_stride, const void* from, int64_t from_stride,
                           int64_t count);
Converter LoaderFor(DType storage, DType arithmetic);
Converter StorerFor(DType storage, DType arithmetic);

std::vector<std::byte> StoredAs(DType storage, const std::vector<int64_t>& values);

// Elements are counted in the view's row-major order, and `values` have the type `arithmetic`.
class Elements {
 public:
  Elements(const View& view, DType arithmetic) : Elements(view, arithmetic, view.block->host()) {}

  // `base` stands for the start of the view's block.
  Elements(const View& view, DType arithmetic, std::byte* base);

  // Where elements [first, first + count) are, if they are adjacent and need no conversion.
  std::byte* Direct(int64_t first, int64_t count) const {
    if (!may_be_direct_) return nullptr;
    return view_.rank() == 1 ? data_ + first * size_ : DirectInRow(first, count);
  }

  void Load(int64_t first, int64_t count, void* values) const;
  void Store(int64_t first, int64_t count, const void* values) const;

  // Whether every element is the same one.
  bool is_constant() const { return view_.rank() == 1 && view_.strides[0] == 0; }

  int64_t stored_size() const { return size_; }

 private:
  int64_t OffsetOf(int64_t element) const;
  std::byte* DirectInRow(int64_t first, int64_t count) const;

  template <typename Run>
  void ForEachRun(int64_t first, int64_t count, const Run& run) const;

  View view_;
  int64_t size_;
  int64_t value_size_;
  std::byte* data_;  // The first element.
  Converter load_;
  Converter store_;
  bool may_be_direct_;
};

// What `value` becomes in the integer type `dtype`.
int64_t ToInteger(double value, DType dtype);

}  // namespace cleat::internal
