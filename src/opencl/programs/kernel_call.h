#pragma once

#include <absl/container/inlined_vector.h>

#include <array>
#include <cstddef>
#include <memory>
#include <span>
#include <type_traits>

#include "device/lane.h"
#include "opencl/backend.h"

struct _cl_event;   // NOLINT(bugprone-reserved-identifier): OpenCL's name
struct _cl_kernel;  // NOLINT(bugprone-reserved-identifier): OpenCL's name

namespace cleat::internal::opencl {

// Our kernels size their local arrays for this many work-items.
inline constexpr int64_t kMaxGroupSize = 256;

// A driver resets a GPU whose kernel keeps the screen waiting for two seconds. The smallest compute
// units, Intel's, have eight lanes and need about half a second for so many.
inline constexpr double kMostMultiplyAddsPerUnit = 0x1p30;  // In one launch.

inline bool MayHaveWatchdog(const PhysicalDevice& device) { return device.type != "CPU"; }

using ArgumentBytes = absl::InlinedVector<std::byte, 192>;

// Whether the driver gives `kernel` smaller work-groups than `plain()`, which is built only if that
// can be. A sum's order depends on the group, so a formula that shrinks it has to run apart.
bool HasSmallerGroups(CompiledKernel& kernel, const std::function<CompiledKernel&()>& plain,
                      const PhysicalDevice& device);

// A kernel with its arguments and range. The first launch borrows the shared kernel object; a call
// that is launched again gets one of its own, unless there are many already, and from then on a
// launch sets no argument. That is not so for a call whose arguments change between launches.
class KernelCall {
 public:
  explicit KernelCall(CompiledKernel& kernel) : kernel_(&kernel) {}

  // The largest power of two that the kernel and kMaxGroupSize allow.
  int64_t group_size() const;
  void RequireGroupOf(int64_t items) const;  // Throws GroupTooLarge if that is smaller.

  // Appends arguments, each with the type that the kernel declares. A view or a block passes its
  // buffer, and one that is absent passes null.
  template <typename... Values>
  KernelCall& With(const Values&... values) {
    (Append(values), ...);
    return *this;
  }
  KernelCall& WithBytes(std::span<const std::byte> bytes) {
    bytes_.insert(bytes_.end(), bytes.begin(), bytes.end());
    sizes_.push_back(bytes.size());
    return *this;
  }
  KernelCall& WithLocalMemory(uint32_t bytes) {
    sizes_.push_back(kIsLocal | bytes);
    return *this;
  }
  KernelCall& WithScalar(DType arithmetic, Scalar value);
  KernelCall& WithFaultBuffer(const Backend& backend);

  // Changes the last arguments, which must have the sizes of these.
  template <typename... Values>
  void SetLast(const Values&... values) {
    std::byte* next = bytes_.end() - (sizeof values + ...);  // NOLINT(bugprone-sizeof-expression)
    ((next = std::copy_n(reinterpret_cast<const std::byte*>(&values), sizeof values, next)), ...);
    changes_ = true;
  }

  KernelCall& Over(int64_t groups, int64_t items_per_group);
  KernelCall& Over(const Shape& global, const Shape& local);  // An empty `local` is the driver's.

  // For a kernel that has a range of groups, and knows its own by group_number(). If they would
  // take too long together, AddTo makes several launches of them.
  KernelCall& InSlices(double multiply_adds_per_group, const PhysicalDevice& device);

  // Not for two threads at once: launches of one call are ordered by the blocks that it writes.
  void Enqueue(_cl_command_queue* queue, _cl_event** event = nullptr);
  void Enqueue(Lane& lane);

  // Moves the call into `plan`.
  void AddTo(Plan& plan, std::string_view how);

 private:
  // Marks the size of local memory, which has no part in `bytes_`.
  static constexpr uint32_t kIsLocal = 1U << 31;

  // Where a buffer goes that is known only at the launch.
  struct LateBuffer {
    size_t offset;
    const BlockImpl* stand_in;
  };

  void Append(const BlockImpl* const& block);
  void Append(const View& view) { Append(static_cast<const BlockImpl*>(view.block)); }
  void Append(const std::optional<View>& view) { Append(view.value_or(View{})); }
  template <typename T>
  void Append(const T& value) {
    static_assert(std::is_trivially_copyable_v<T> && !std::is_same_v<T, bool>);
    WithBytes(std::as_bytes(std::span(&value, 1)));
  }

  // `bound`, if not null, holds the arguments that the kernel has now, laid out as ours.
  void Bind(_cl_kernel* kernel, const std::byte* bound) const;
  void Launch(_cl_command_queue* queue, _cl_kernel* kernel, _cl_event** event) const;

  CompiledKernel* kernel_;
  ArgumentBytes bytes_;
  absl::InlinedVector<uint32_t, 16> sizes_;
  std::vector<LateBuffer> late_buffers_;
  unsigned dimensions_ = 1;
  std::array<size_t, 3> global_offset_ = {};
  std::array<size_t, 3> global_size_ = {1};
  std::array<size_t, 3> local_size_ = {1};
  size_t slice_items_ = SIZE_MAX;
  bool may_fault_ = false;
  bool changes_ = false;
  bool was_launched_ = false;
  std::shared_ptr<_cl_kernel> own_kernel_;
};

}  // namespace cleat::internal::opencl
