#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <type_traits>
#include <vector>

#include "cleat/block.h"
#include "cleat/dtype.h"

namespace cleat {

class Tensor;

namespace internal {

// A number, or each element of a vector.
struct NumberType {
  enum Kind { kNone, kFloat, kSigned, kUnsigned };

  bool operator==(const NumberType&) const = default;

  Kind kind = kNone;
  size_t size = 0;
};

template <typename T>
constexpr NumberType NumberTypeOf(const T* /*value*/) {
  if constexpr (std::is_arithmetic_v<T>) {
    return {std::is_floating_point_v<T> ? NumberType::kFloat
            : std::is_signed_v<T>       ? NumberType::kSigned
                                        : NumberType::kUnsigned,
            sizeof(T)};
  } else if constexpr (std::is_enum_v<T>) {
    return NumberTypeOf(static_cast<const std::underlying_type_t<T>*>(nullptr));
  } else if constexpr (std::is_array_v<T>) {
    return NumberTypeOf(static_cast<const std::remove_extent_t<T>*>(nullptr));
  } else if constexpr (std::is_union_v<T> && requires { requires sizeof(T::s) == sizeof(T); }) {
    return NumberTypeOf(static_cast<const decltype(T::s)*>(nullptr));  // Such as cl_float4.
  } else {
    return {};
  }
}

template <typename T, size_t kCount>
constexpr NumberType NumberTypeOf(const std::array<T, kCount>* /*value*/) {
  return NumberTypeOf(static_cast<const T*>(nullptr));
}

}  // namespace internal

// An argument of a Kernel: a value, local memory, or a block and an offset that the kernel reads or
// writes. cleat/tensor.h has Read and Write for tensors.
class KernelArgument {
 public:
  // A number, vector or plain struct, of the type that the kernel declares: 2.0F for a float.
  template <typename T>
  requires(std::is_trivially_copyable_v<T> && !std::is_pointer_v<T>) KernelArgument(const T& value)
      : number_(internal::NumberTypeOf(&value)) {
    const auto bytes = std::as_bytes(std::span(&value, 1));
    value_.assign(bytes.begin(), bytes.end());
  }

  // A value whose type is known only at run time. `bytes` is not empty, and only its size is
  // checked.
  static KernelArgument FromBytes(std::span<const std::byte> bytes) {
    KernelArgument argument(nullptr, 0, false);
    argument.value_.assign(bytes.begin(), bytes.end());
    return argument;
  }

  // A block has no type, so it suits any pointer. `offset` reaches the kernel as it is, so it
  // counts whatever the kernel takes it to.
  friend KernelArgument Read(const Block* block, int64_t offset);
  friend KernelArgument Write(Block* block, int64_t offset);

  // For a `__local` pointer: so many uninitialised bytes for each work-group.
  friend KernelArgument LocalMemory(size_t bytes);

 private:
  friend class Kernel;
  friend KernelArgument Read(const Tensor& tensor);
  friend KernelArgument Write(const Tensor& tensor);

  KernelArgument(const Block* block, int64_t offset, bool is_written,
                 std::optional<DType> dtype = std::nullopt)
      : block_(block), offset_(offset), is_written_(is_written), dtype_(dtype) {}

  std::vector<std::byte> value_;  // Empty for a block and for local memory.
  internal::NumberType number_;
  const Block* block_ = nullptr;
  int64_t offset_ = 0;
  bool is_written_ = false;
  std::optional<DType> dtype_;                 // Of a tensor.
  ByteRange bytes_ = {nullptr, 0, INT64_MAX};  // Those of the block that it stands for.
  std::optional<size_t> local_bytes_;
};

inline KernelArgument Read(const Block* block, int64_t offset = 0) {
  return {block, offset, false};
}
inline KernelArgument Write(Block* block, int64_t offset = 0) { return {block, offset, true}; }
inline KernelArgument LocalMemory(size_t bytes) {
  KernelArgument argument(nullptr, 0, false);
  argument.local_bytes_ = bytes;
  return argument;
}

}  // namespace cleat
