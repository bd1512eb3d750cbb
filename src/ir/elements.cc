#include "ir/elements.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "ir/formula.h"

namespace cleat::internal {
namespace {

// A bool in memory that the user wrote may hold any byte, which C++'s bool may not.
struct StoredBool {
  uint8_t byte;
};

template <typename T>
using Stored = std::conditional_t<std::is_same_v<T, bool>, StoredBool, T>;

template <typename T>
constexpr bool kIsHalf = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

// Of the two floats round `value`, the odd one, which is never halfway between two halves. Rounding
// that to a half gives what rounding `value` would (Boldo and Melquiond, 2008).
float RoundedToOdd(double value) {
  const auto nearest = static_cast<float>(value);
  auto bits = std::bit_cast<uint32_t>(nearest);
  if (bits % 2 == 0 && std::fabs(nearest) < std::fabs(value)) ++bits;
  if (bits % 2 == 0 && std::fabs(nearest) > std::fabs(value)) --bits;
  return std::bit_cast<float>(bits);
}

template <typename To, typename From>
To ConvertOne(From value) {
  if constexpr (std::is_same_v<From, StoredBool>) {
    return value.byte != 0;
  } else if constexpr (std::is_same_v<To, StoredBool>) {
    return {value != 0};
  } else if constexpr (kIsHalf<From>) {
    return ConvertOne<To>(static_cast<float>(value));
  } else if constexpr (kIsHalf<To> && std::is_same_v<From, double>) {
    return To(RoundedToOdd(value));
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
void ConvertRun(void* to_bytes, int64_t to_stride, const void* from_bytes, int64_t from_stride,
                int64_t count) {
  auto* to = static_cast<To*>(to_bytes);
  const auto* from = static_cast<const From*>(from_bytes);
  if (to_stride == 1 && from_stride == 1) {  // Apart, so that the compiler vectorises it.
    for (int64_t i = 0; i < count; ++i) to[i] = ConvertOne<To>(from[i]);
  } else if (to_stride == 1 && from_stride == 0) {
    std::fill_n(to, count, ConvertOne<To>(*from));
  } else {
    for (int64_t i = 0; i < count; ++i) to[i * to_stride] = ConvertOne<To>(from[i * from_stride]);
  }
}

// Both directions for a pair of types: the loader, then the storer.
std::array<Converter, 2> ConvertersFor(DType storage, DType arithmetic) {
  return WithArithmeticType(arithmetic, [&]<typename T>(T) {
    static constexpr auto kConverters = kTypeTable.Map([]<typename S>(S) {
      return std::array<Converter, 2>{&ConvertRun<T, Stored<S>>, &ConvertRun<Stored<S>, T>};
    });
    return kConverters.at(static_cast<size_t>(storage));
  });
}

}  // namespace

Converter LoaderFor(DType storage, DType arithmetic) {
  return ConvertersFor(storage, arithmetic)[0];
}

Converter StorerFor(DType storage, DType arithmetic) {
  return ConvertersFor(storage, arithmetic)[1];
}

// Each view merges its own axes, so a packed one stays one run beside a broadcast one.
Elements::Elements(const View& view, DType arithmetic, std::byte* base)
    : view_(view),
      size_(static_cast<int64_t>(SizeOf(view.dtype))),
      value_size_(static_cast<int64_t>(SizeOf(arithmetic))),
      data_(base + view.offset * size_),
      load_(LoaderFor(view.dtype, arithmetic)),
      store_(StorerFor(view.dtype, arithmetic)) {
  MergeAxes(std::array{&view_}, 0, view_.rank());
  may_be_direct_ = view.dtype == arithmetic && view_.strides[view_.rank() - 1] == 1;
}

int64_t Elements::OffsetOf(int64_t element) const {
  int64_t offset = 0;
  for (int axis = view_.rank() - 1; axis > 0; --axis) {
    offset += element % view_.shape[axis] * view_.strides[axis];
    element /= view_.shape[axis];
  }
  return offset + element * view_.strides[0];
}

// Calls run(address, stride, bytes of values done, length) for each stretch along the last axis.
template <typename Run>
void Elements::ForEachRun(int64_t first, int64_t count, const Run& run) const {
  const int last = view_.rank() - 1;
  const int64_t width = view_.shape[last];
  for (int64_t done = 0, column = first % width; done < count; column = 0) {
    const int64_t length = std::min(width - column, count - done);
    run(data_ + OffsetOf(first + done) * size_, view_.strides[last], done * value_size_, length);
    done += length;
  }
}

std::byte* Elements::DirectInRow(int64_t first, int64_t count) const {
  const int64_t width = view_.shape[view_.rank() - 1];
  return first % width + count > width ? nullptr : data_ + OffsetOf(first) * size_;
}

void Elements::Load(int64_t first, int64_t count, void* values) const {
  // A short row that is broadcast, as a bias is, is loaded once and then doubled.
  if (view_.rank() == 2 && view_.strides[0] == 0 && count > view_.shape[1]) {
    Load(first, view_.shape[1], values);
    for (int64_t done = view_.shape[1]; done < count; done *= 2) {
      std::memcpy(static_cast<std::byte*>(values) + done * value_size_, values,
                  std::min(done, count - done) * value_size_);
    }
    return;
  }
  ForEachRun(first, count, [&](const std::byte* at, int64_t stride, int64_t done, int64_t length) {
    load_(static_cast<std::byte*>(values) + done, 1, at, stride, length);
  });
}

void Elements::Store(int64_t first, int64_t count, const void* values) const {
  ForEachRun(first, count, [&](std::byte* at, int64_t stride, int64_t done, int64_t length) {
    store_(at, stride, static_cast<const std::byte*>(values) + done, 1, length);
  });
}

int64_t ToInteger(double value, DType dtype) {
  static constexpr auto kConverters = kTypeTable.Map([]<typename S>(S) {
    using Integer = std::conditional_t<std::is_integral_v<S>, Stored<S>, int64_t>;
    return +[](double real) { return ConvertOne<int64_t>(ConvertOne<Integer>(real)); };
  });
  return kConverters.at(static_cast<size_t>(dtype))(value);
}

std::vector<std::byte> StoredAs(DType storage, const std::vector<int64_t>& values) {
  std::vector<std::byte> bytes(values.size() * SizeOf(storage));
  StorerFor(storage, DType::kI64)(bytes.data(), 1, values.data(), 1, std::ssize(values));
  return bytes;
}

}  // namespace cleat::internal
