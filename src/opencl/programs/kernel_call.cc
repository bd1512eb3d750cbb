#include "opencl/programs/kernel_call.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "opencl/runtime/errors.h"
#include "opencl/runtime/loop_watch.h"
#include "opencl/runtime/queue_lane.h"
#include "opencl/runtime/runtime.h"

namespace cleat::internal::opencl {

// Of one kernel. PoCL searches a list of them all at each release, which takes quadratic time.
constexpr int kMaxCopies = 1024;

int64_t KernelCall::group_size() const {
  return std::min(static_cast<int64_t>(std::bit_floor(kernel_->max_group_size)), kMaxGroupSize);
}

void KernelCall::RequireGroupOf(int64_t items) const {
  Require<GroupTooLarge>(group_size() >= items, "the device runs it in work-groups of at most {}",
                         group_size());
}

bool HasSmallerGroups(CompiledKernel& kernel, const std::function<CompiledKernel&()>& plain,
                      const PhysicalDevice& device) {
  const int64_t group = KernelCall(kernel).group_size();
  return 2 * group <= std::min(device.largest_group, kMaxGroupSize) &&
         group < KernelCall(plain()).group_size();
}

void KernelCall::Append(const BlockImpl* const& block) {
  const bool is_late = block != nullptr && block->is_stand_in();
  if (is_late) late_buffers_.push_back({bytes_.size(), block});
  changes_ |= is_late;
  Append(block == nullptr || is_late ? nullptr : block->memory().buffer);
}

KernelCall& KernelCall::WithScalar(DType arithmetic, Scalar value) {
  WithArithmeticType(arithmetic, [&]<typename T>(T) { With(value.As<T>()); });
  return *this;
}

KernelCall& KernelCall::WithFaultBuffer(const Backend& backend) {
  may_fault_ = true;
  return With(backend.faults->buffer());
}

KernelCall& KernelCall::Over(int64_t groups, int64_t items_per_group) {
  global_size_[0] = groups * items_per_group;
  local_size_[0] = items_per_group;
  return *this;
}

KernelCall& KernelCall::Over(const Shape& global, const Shape& local) {
  dimensions_ = global.rank();
  local_size_ = {};
  std::copy(global.begin(), global.end(), global_size_.begin());
  std::copy(local.begin(), local.end(), local_size_.begin());
  return *this;
}

KernelCall& KernelCall::InSlices(double multiply_adds_per_group, const PhysicalDevice& device) {
  if (!MayHaveWatchdog(device)) return *this;
  // Whole waves of two groups for each unit, so that the end of a slice leaves few of them idle.
  const double waves = std::max(1.0, kMostMultiplyAddsPerUnit / 2 / multiply_adds_per_group);
  slice_items_ = static_cast<size_t>(waves) * 2 * device.compute_units * local_size_[0];
  return *this;
}

void KernelCall::Bind(cl_kernel kernel, const std::byte* bound) const {
  const std::byte* next = bytes_.begin();
  for (cl_uint index = 0; index < sizes_.size(); ++index) {
    const uint32_t size = sizes_[index];
    if ((size & kIsLocal) != 0) {
      Check(clSetKernelArg(kernel, index, size & ~kIsLocal, nullptr),
            "clSetKernelArg for local memory");
      continue;
    }
    const std::byte* value = std::exchange(next, next + size);
    if (bound != nullptr && std::memcmp(value, bound + (value - bytes_.begin()), size) == 0) {
      continue;
    }
    // Drivers read a cl_mem through this pointer, so it has to be aligned.
    alignas(8) std::array<std::byte, 8> small{};
    const bool is_small = size <= small.size();
    if (is_small) std::copy_n(value, size, small.begin());
    const cl_int status = clSetKernelArg(kernel, index, size, is_small ? small.data() : value);
    Require(status != CL_INVALID_ARG_SIZE,
            "{}: parameter {} does not have the {} bytes of its argument", kernel_->name, index,
            size);
    if (status != CL_SUCCESS) {
      ThrowStatus(status, fmt::format("Setting argument {} of \"{}\"", index, kernel_->name));
    }
  }
}

void KernelCall::Launch(cl_command_queue queue, cl_kernel kernel, cl_event* event) const {
  const auto launch = [&] {
    const cl_int status = clEnqueueNDRangeKernel(
        queue, kernel, dimensions_, global_offset_[0] > 0 ? global_offset_.data() : nullptr,
        global_size_.data(), local_size_[0] == 0 ? nullptr : local_size_.data(), 0, nullptr, event);
    if (status != CL_SUCCESS) ThrowStatus(status, fmt::format("Launching \"{}\"", kernel_->name));
  };
  if (!kernel_->is_watched) return launch();
  LaunchWatched(queue, kernel, kernel_->parameter_count, kernel_->name, launch);
}

void KernelCall::Enqueue(cl_command_queue queue, cl_event* event) {
  for (const auto& [offset, stand_in] : late_buffers_) {
    std::memcpy(&bytes_[offset], static_cast<void*>(&stand_in->memory().buffer), sizeof(cl_mem));
  }
  if (!own_kernel_ && (changes_ || !std::exchange(was_launched_, true) ||
                       kernel_->copies.use_count() > kMaxCopies)) {
    const std::lock_guard lock(kernel_->mutex);
    const uint64_t now = buffers_made;
    const bool is_known = std::exchange(kernel_->bound_at, 0) == now &&
                          std::equal(sizes_.begin(), sizes_.end(), kernel_->bound_sizes.begin(),
                                     kernel_->bound_sizes.end());
    Bind(kernel_->shared(), is_known ? kernel_->bound_bytes.data() : nullptr);
    kernel_->bound_bytes.assign(bytes_.begin(), bytes_.end());
    if (!is_known) kernel_->bound_sizes.assign(sizes_.begin(), sizes_.end());
    kernel_->bound_at = now;
    Launch(queue, kernel_->shared(), event);
    return;
  }
  if (!own_kernel_) {
    cl_int status = CL_SUCCESS;
    cl_kernel created = clCreateKernel(kernel_->program(), kernel_->name.c_str(), &status);
    Check(status, "clCreateKernel");
    std::shared_ptr<_cl_kernel> kernel(created, [counted = kernel_->copies](cl_kernel gone) {
      if (!IsExiting()) clReleaseKernel(gone);
    });
    Bind(created, nullptr);
    own_kernel_ = std::move(kernel);
  }
  Launch(queue, own_kernel_.get(), event);
}

void KernelCall::Enqueue(Lane& lane) {
  auto& queue_lane = static_cast<QueueLane&>(lane);
  if (may_fault_) queue_lane.ExpectFaults();
  const auto [queue, event] = queue_lane.TakeCommand();
  try {
    return Enqueue(queue, event);
  } catch (const OutOfMemory&) {
    if (!queue_lane.ReleaseIdleMemory()) throw;
  }
  Enqueue(queue, event);
}

void KernelCall::AddTo(Plan& plan, std::string_view how) {
  for (; global_size_[0] > slice_items_; global_size_[0] -= slice_items_) {
    KernelCall slice = *this;
    slice.global_size_[0] = slice_items_;
    plan.Add(how, [call = std::move(slice)](Lane& lane) mutable {
      call.Enqueue(lane);
      Check(clFlush(lane.queue()), "clFlush");  // A watchdog may time all that comes together.
    });
    global_offset_[0] += slice_items_;
  }
  plan.Add(how, [call = std::move(*this)](Lane& lane) mutable { call.Enqueue(lane); });
}

}  // namespace cleat::internal::opencl
