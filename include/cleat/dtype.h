#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

namespace cleat {

// How elements are stored. kBool takes one byte, which holds 0 or 1.
enum class DType : uint8_t { kF64, kF32, kF16, kBF16, kI64, kI32, kU8, kBool };

constexpr size_t SizeOf(DType dtype) {
  if (dtype == DType::kF64 || dtype == DType::kI64) return 8;
  if (dtype == DType::kF32 || dtype == DType::kI32) return 4;
  return dtype == DType::kF16 || dtype == DType::kBF16 ? 2 : 1;
}

constexpr bool IsFloating(DType dtype) { return dtype <= DType::kBF16; }

// What operands of two types give: the wider one, and a float beats an integer.
DType CommonType(DType a, DType b);

std::string_view ToString(DType dtype);  // "f32", "bf16", "bool", ...

// The 16-bit floats, for storage only. Conversion from float rounds to nearest, ties to even.
struct Float16 {
  Float16() = default;
  explicit Float16(float value);
  explicit operator float() const;

  uint16_t bits = 0;
};

struct BFloat16 {
  BFloat16() = default;
  explicit BFloat16(float value) {
    const auto word = std::bit_cast<uint32_t>(value);
    // Rounding could carry a NaN's payload over into an infinity or a zero.
    const bool is_nan = (word & 0x7fffffffU) > 0x7f800000U;
    bits = static_cast<uint16_t>(is_nan ? 0x7fc0U : (word + 0x7fffU + (word >> 16 & 1U)) >> 16);
  }
  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }

  uint16_t bits = 0;
};

// The DType that stores a T.
template <typename T>
constexpr DType DTypeOf() {
  if constexpr (std::is_same_v<T, double>) {
    return DType::kF64;
  } else if constexpr (std::is_same_v<T, float>) {
    return DType::kF32;
  } else if constexpr (std::is_same_v<T, Float16>) {
    return DType::kF16;
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return DType::kBF16;
  } else if constexpr (std::is_same_v<T, int64_t>) {
    return DType::kI64;
  } else if constexpr (std::is_same_v<T, int32_t>) {
    return DType::kI32;
  } else if constexpr (std::is_same_v<T, uint8_t>) {
    return DType::kU8;
  } else {
    static_assert(std::is_same_v<T, bool>, "no DType stores this type");
    return DType::kBool;
  }
}

}  // namespace cleat
