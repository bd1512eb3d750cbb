#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

namespace cleat {

// How elements are stored. kBool takes one byte, which holds 0 or 1. Each type has a row in the
// table below.
enum class DType : uint8_t { kF64, kF32, kF16, kBF16, kI64, kI32, kI16, kI8, kU8, kBool };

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

enum class DTypeKind : uint8_t { kFloating, kSigned, kUnsigned, kBool };

// What there is to know of a type. A name is empty, and `idx` is 0, where there is none.
struct DTypeInfo {
  DType dtype;
  DTypeKind kind;
  int digits;                    // Significant bits, as std::numeric_limits counts them.
  std::string_view name;         // In messages.
  std::string_view python_name;  // NumPy's too, if it has the type.
  std::string_view opencl_name;  // What OpenCL C computes with it in.
  std::string_view npy;          // In a .npy file, without the byte order.
  std::string_view safetensors;
  uint8_t idx;
  uint8_t dlpack;   // Its DLDataTypeCode.
  size_t size = 0;  // In bytes.
};

namespace internal {

template <typename T>
struct TypeRow {
  DTypeInfo info;
};

template <typename... T>
struct TypeTable {
  constexpr explicit TypeTable(TypeRow<T>... given) : rows{given.info...} {
    size_t row = 0;
    ((rows[row++].size = sizeof(T)), ...);
  }

  template <typename U>
  static constexpr size_t RowOf() {
    static_assert((std::is_same_v<U, T> || ...), "no DType stores this type");
    size_t row = 0;
    static_cast<void>(((std::is_same_v<U, T> || (++row, false)) || ...));
    return row;
  }

  // An array of fn(T{}), for the C++ type of each row.
  template <typename Fn>
  static constexpr auto Map(const Fn& fn) {
    return std::array{fn(T{})...};
  }

  std::array<DTypeInfo, sizeof...(T)> rows;
};

// The table of types, in the order of DType.
// clang-format off
inline constexpr TypeTable kTypeTable{
    TypeRow<double>  {{DType::kF64,  DTypeKind::kFloating, 53, "f64",  "float64",  "double", "f8", "F64",  0x0e, 2}},
    TypeRow<float>   {{DType::kF32,  DTypeKind::kFloating, 24, "f32",  "float32",  "float",  "f4", "F32",  0x0d, 2}},
    TypeRow<Float16> {{DType::kF16,  DTypeKind::kFloating, 11, "f16",  "float16",  "",       "f2", "F16",  0,    2}},
    TypeRow<BFloat16>{{DType::kBF16, DTypeKind::kFloating, 8,  "bf16", "bfloat16", "",       "",   "BF16", 0,    4}},
    TypeRow<int64_t> {{DType::kI64,  DTypeKind::kSigned,   63, "i64",  "int64",    "long",   "i8", "I64",  0,    0}},
    TypeRow<int32_t> {{DType::kI32,  DTypeKind::kSigned,   31, "i32",  "int32",    "int",    "i4", "I32",  0x0c, 0}},
    TypeRow<int16_t> {{DType::kI16,  DTypeKind::kSigned,   15, "i16",  "int16",    "short",  "i2", "I16",  0x0b, 0}},
    TypeRow<int8_t>  {{DType::kI8,   DTypeKind::kSigned,   7,  "i8",   "int8",     "char",   "i1", "I8",   0x09, 0}},
    TypeRow<uint8_t> {{DType::kU8,   DTypeKind::kUnsigned, 8,  "u8",   "uint8",    "uchar",  "u1", "U8",   0x08, 1}},
    TypeRow<bool>    {{DType::kBool, DTypeKind::kBool,     1,  "bool", "bool",     "uchar",  "b1", "BOOL", 0,    6}}};
// clang-format on

}  // namespace internal

// Every type, in the order of DType.
inline constexpr auto kDTypes = internal::kTypeTable.rows;

// A number that is no DType gets the last row, so that nothing is read out of bounds.
constexpr const DTypeInfo& DTypeInfoOf(DType dtype) {
  const auto row = static_cast<size_t>(dtype);
  return kDTypes[row < kDTypes.size() ? row : kDTypes.size() - 1];
}

constexpr size_t SizeOf(DType dtype) { return DTypeInfoOf(dtype).size; }
constexpr bool IsFloating(DType dtype) { return DTypeInfoOf(dtype).kind == DTypeKind::kFloating; }
constexpr bool IsInteger(DType dtype) { return !IsFloating(dtype) && dtype != DType::kBool; }

// The type in which elements of `storage` are computed, which loses nothing of them: f64, f32 for
// the other floats, and i64 for integers and bools.
constexpr DType ArithmeticFor(DType storage) {
  if (!IsFloating(storage)) return DType::kI64;
  return storage == DType::kF64 ? DType::kF64 : DType::kF32;
}

// What operands of two types give: the narrowest that holds both, but a float beats an integer.
DType CommonType(DType a, DType b);

std::string_view ToString(DType dtype);  // "f32", "bf16", "bool", ...

// The DType that stores a T.
template <typename T>
constexpr DType DTypeOf() {
  return static_cast<DType>(decltype(internal::kTypeTable)::RowOf<T>());
}

}  // namespace cleat
