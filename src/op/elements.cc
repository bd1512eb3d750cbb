#include "op/elements.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

namespace cleat::internal {
namespace {

// A bool in memory that the user wrote may hold any byte, which C++'s bool may not.
struct StoredBool {
  uint8_t byte;
};

template <typename T>
constexpr bool kIsHalf = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

template <typename To, typename From>
To Convert(From value) {
  if constexpr (std::is_same_v<From, StoredBool>) {
    return value.byte != 0;
  } else if constexpr (std::is_same_v<To, StoredBool>) {
    return {value != 0};
  } else if constexpr (kIsHalf<From>) {
    return Convert<To>(static_cast<float>(value));
  } else if constexpr (kIsHalf<To>) {
    return To(static_cast<float>(value));
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    using Limits = std::numeric_limits<To>;
    if (value >= static_cast<From>(Limits::max())) return Limits::max();
    if (value <= static_cast<From>(Limits::min())) return Limits::min();
    return std::isnan(value) ? 0 : static_cast<To>(value);
  } else {
    return static_cast<To>(value);
  }
}

template <typename To, typename From>
void ConvertRun(To* to, int64_t to_stride, const From* from, int64_t from_stride, int64_t count) {
  if (to_stride == 1 && from_stride == 1) {  // Apart, so that the compiler vectorises it.
    for (int64_t i = 0; i < count; ++i) to[i] = Convert<To>(from[i]);
  } else if (to_stride == 1 && from_stride == 0) {
    std::fill_n(to, count, Convert<To>(*from));
  } else {
    for (int64_t i = 0; i < count; ++i) to[i * to_stride] = Convert<To>(from[i * from_stride]);
  }
}

template <typename Fn>
void WithStoredPointer(DType dtype, void* data, const Fn& fn) {
  switch (dtype) {
    case DType::kF64:
      return fn(static_cast<double*>(data));
    case DType::kF32:
      return fn(static_cast<float*>(data));
    case DType::kF16:
      return fn(static_cast<Float16*>(data));
    case DType::kBF16:
      return fn(static_cast<BFloat16*>(data));
    case DType::kI64:
      return fn(static_cast<int64_t*>(data));
    case DType::kI32:
      return fn(static_cast<int32_t*>(data));
    case DType::kU8:
      return fn(static_cast<uint8_t*>(data));
    case DType::kBool:
      return fn(static_cast<StoredBool*>(data));
  }
}

}  // namespace

// Each view merges its own axes, so a packed one stays one run beside a broadcast one.
template <typename T>
Elements<T>::Elements(const View& view, std::byte* base)
    : view_(view), data_(base + view.offset * SizeOf(view.dtype)) {
  MergeAxes(std::array{&view_}, 0, view_.rank());
}

template <typename T>
int64_t Elements<T>::OffsetOf(int64_t element) const {
  int64_t offset = 0;
  for (int axis = view_.rank() - 1; axis > 0; --axis) {
    offset += element % view_.shape[axis] * view_.strides[axis];
    element /= view_.shape[axis];
  }
  return offset + element * view_.strides[0];
}

// Calls run(offset, stride, done, length) for each stretch along the last axis.
template <typename T>
template <typename Run>
void Elements<T>::ForEachRun(int64_t first, int64_t count, const Run& run) const {
  const int last = view_.rank() - 1;
  const int64_t width = view_.shape[last];
  for (int64_t done = 0, column = first % width; done < count; column = 0) {
    const int64_t length = std::min(width - column, count - done);
    run(OffsetOf(first + done), view_.strides[last], done, length);
    done += length;
  }
}

template <typename T>
T* Elements<T>::Direct(int64_t first, int64_t count) const {
  const int last = view_.rank() - 1;
  if (view_.dtype != DTypeOf<T>() || view_.strides[last] != 1) return nullptr;
  if (last > 0 && first % view_.shape[last] + count > view_.shape[last]) return nullptr;
  return reinterpret_cast<T*>(data_) + OffsetOf(first);
}

template <typename T>
void Elements<T>::Load(int64_t first, int64_t count, T* values) const {
  WithStoredPointer(view_.dtype, data_, [&](const auto* data) {
    ForEachRun(first, count, [&](int64_t offset, int64_t stride, int64_t done, int64_t length) {
      ConvertRun(values + done, 1, data + offset, stride, length);
    });
  });
}

template <typename T>
void Elements<T>::Store(int64_t first, int64_t count, const T* values) const {
  WithStoredPointer(view_.dtype, data_, [&](auto* data) {
    ForEachRun(first, count, [&](int64_t offset, int64_t stride, int64_t done, int64_t length) {
      ConvertRun(data + offset, stride, values + done, 1, length);
    });
  });
}

template class Elements<float>;
template class Elements<double>;
template class Elements<int64_t>;

int64_t ToInteger(double value, DType dtype) {
  if (dtype == DType::kI32) return Convert<int32_t>(value);
  if (dtype == DType::kU8) return Convert<uint8_t>(value);
  return dtype == DType::kBool ? Convert<StoredBool>(value).byte : Convert<int64_t>(value);
}

}  // namespace cleat::internal
