#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>
#include <vector>

#include "cleat/block.h"

namespace cleat {

// An argument of a Kernel: a value, or a block and an offset that the kernel reads or writes.
// cleat/tensor.h has Read and Write for tensors.
class KernelArgument {
 public:
  // A number or plain struct, of exactly the size that the kernel declares: 2.0F for a float.
  template <typename T>
  requires(std::is_trivially_copyable_v<T> && !std::is_pointer_v<T>)
      KernelArgument(const T& value) {
    const auto bytes = std::as_bytes(std::span(&value, 1));
    value_.assign(bytes.begin(), bytes.end());
  }

  // A value whose type is known only at run time. `bytes` is not empty.
  static KernelArgument FromBytes(std::span<const std::byte> bytes) {
    KernelArgument argument(nullptr, 0, false);
    argument.value_.assign(bytes.begin(), bytes.end());
    return argument;
  }

  // `offset` reaches the kernel as it is, so it counts whatever the kernel takes it to.
  friend KernelArgument Read(const Block* block, int64_t offset);
  friend KernelArgument Write(Block* block, int64_t offset);

 private:
  friend class Kernel;
  KernelArgument(const Block* block, int64_t offset, bool is_written)
      : block_(block), offset_(offset), is_written_(is_written) {}

  std::vector<std::byte> value_;  // Empty for a block.
  const Block* block_ = nullptr;
  int64_t offset_ = 0;
  bool is_written_ = false;
};

inline KernelArgument Read(const Block* block, int64_t offset = 0) {
  return {block, offset, false};
}
inline KernelArgument Write(Block* block, int64_t offset = 0) { return {block, offset, true}; }

}  // namespace cleat
