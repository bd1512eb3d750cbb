#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>

namespace cleat {

// One number for each axis of a tensor: its sizes, or its strides. An empty Shape is a scalar's.
// Going past kMaxRank axes throws InvalidArgument.
class Shape {
 public:
  static constexpr int kMaxRank = 8;

  Shape() = default;
  Shape(std::initializer_list<int64_t> values) : Shape(std::span(values.begin(), values.size())) {}
  explicit Shape(std::span<const int64_t> values);

  int rank() const { return rank_; }
  int64_t operator[](int axis) const { return values_[axis]; }
  int64_t& operator[](int axis) { return values_[axis]; }
  const int64_t* begin() const { return values_.data(); }
  const int64_t* end() const { return values_.data() + rank_; }
  void push_back(int64_t value) {
    if (rank_ == kMaxRank) RefuseAnotherAxis();
    values_[rank_++] = value;
  }

  // The product of the sizes. Throws InvalidArgument if one is negative or the product passes 2^59.
  int64_t count() const;

  bool operator==(const Shape&) const = default;

 private:
  [[noreturn]] static void RefuseAnotherAxis();

  std::array<int64_t, kMaxRank> values_{};
  int rank_ = 0;
};

// Distances between neighbours along each axis, in elements.
using Strides = Shape;

std::string ToString(const Shape& shape);  // "[2, 3]"

}  // namespace cleat
