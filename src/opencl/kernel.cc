#include "cleat/kernel.h"

#include <algorithm>
#include <utility>

#include "cleat/device_spec.pb.h"
#include "cleat/opencl_device.h"
#include "device/engine.h"
#include "device/read_check.h"
#include "opencl/programs/kernel_call.h"
#include "opencl/runtime/runtime.h"

namespace cleat {

using internal::NumberType;
using internal::Require;
using internal::opencl::KernelParameter;

namespace {

void RequireRange(const internal::opencl::CompiledKernel& kernel, const Shape& global,
                  const Shape& local) {
  Require(global.rank() >= 1 && global.rank() <= 3 && global.count() >= 0,
          "{}: the range must have one to three sizes, got {}", kernel.name, global);
  if (local.rank() == 0) return;
  Require(std::equal(global.begin(), global.end(), local.begin(), local.end(),
                     [](int64_t all, int64_t group) { return group > 0 && all % group == 0; }),
          "{}: the work-group {} must divide the range {}", kernel.name, local, global);
  Require(std::cmp_less_equal(local.count(), kernel.max_group_size),
          "{}: this device runs it in work-groups of at most {}, got {}", kernel.name,
          kernel.max_group_size, local);
}

enum class Passed { kValue, kBlock, kLocalMemory };

void RequirePassedAs(Passed passed, const KernelParameter& declared, std::string_view kernel,
                     size_t index) {
  const Passed wanted = declared.is_local     ? Passed::kLocalMemory
                        : declared.is_pointer ? Passed::kBlock
                                              : Passed::kValue;
  if (passed == wanted) return;
  const std::string_view is = declared.is_local                ? "a `__local` pointer"
                              : passed == Passed::kLocalMemory ? "not a `__local` pointer"
                              : declared.is_pointer            ? "a pointer"
                                                               : "not a pointer";
  constexpr std::array kGiven = {"a value", "a block", "local memory"};
  internal::Fail("{}: parameter {} is {}, but got {}", kernel, index, is,
                 kGiven.at(static_cast<size_t>(passed)));
}

bool AreIntegersOfOneSize(NumberType a, NumberType b) {
  return a.kind != NumberType::kFloat && b.kind != NumberType::kFloat && a.size == b.size;
}

std::string ToString(NumberType number) {
  constexpr std::array kKinds = {"", "floating-point number", "signed integer", "unsigned integer"};
  return fmt::format("{}-bit {}", 8 * number.size, kKinds.at(number.kind));
}

// What is wrong with a value for the parameter; empty if nothing is known to be.
std::string Mismatch(const KernelParameter& parameter, NumberType given,
                     std::span<const std::byte> bytes) {
  const NumberType wanted = parameter.number;
  if (parameter.size == 0) return {};
  if (parameter.size != bytes.size()) {
    return fmt::format("{} bytes, not {}", bytes.size(), parameter.size);
  }
  if (given.kind == NumberType::kNone || given == wanted) return {};
  // An array may stand for a struct, and neither C++ nor OpenCL's headers have a type for a half.
  if (wanted.kind == NumberType::kNone && given.size < bytes.size()) return {};
  if (wanted == NumberType{NumberType::kFloat, 2} &&
      given == NumberType{NumberType::kUnsigned, 2}) {
    return {};
  }
  if (!AreIntegersOfOneSize(wanted, given)) return "a " + ToString(given);
  for (size_t top = given.size - 1; top < bytes.size(); top += given.size) {
    if (bytes[top] >= std::byte{0x80}) return "an integer that it cannot hold";
  }
  return {};
}

// cleat has no unsigned integers wider than a byte, so a tensor's sign is not held against it.
bool PointsAt(const KernelParameter& parameter, DType dtype) {
  const NumberType wanted = parameter.number;
  const size_t size = SizeOf(dtype);
  if (wanted.kind == NumberType::kNone) return true;
  if (wanted.kind == NumberType::kFloat) {
    return IsFloating(dtype) && dtype != DType::kBF16 && wanted.size == size;
  }
  return wanted.size == size && (!IsFloating(dtype) || size == 2);
}

}  // namespace

Kernel::Kernel(std::shared_ptr<Device> device, const std::string& source, const std::string& name,
               const std::string& options)
    : device_(std::move(device)) {
  Require(device_ != nullptr, "Kernel: the device is null");
  const auto* opencl = dynamic_cast<const OpenclDevice*>(device_.get());
  Require<Unsupported>(opencl != nullptr,
                       "Kernel \"{}\": needs an OpenCL device; on CppCPU, use Exec", name);
  const std::string key = fmt::format("user {} {}{}", options.size(), options, source);
  const auto& backend = internal::opencl::Backend::Of(*opencl);
  const auto program = [&] {
    return internal::opencl::ProgramSource{name, source, options + " -cl-kernel-arg-info",
                                           /*is_users=*/true};
  };
  compiled_ = &backend.Kernel(key, name.c_str(), program);
  const std::lock_guard lock(compiled_->mutex);
  if (compiled_->parameters) return;
  // Asked before any argument is set, since the answer would include those.
  internal::opencl::Check(
      compiled_->shared.getWorkGroupInfo(cl::Device(backend.device.id, true),
                                         CL_KERNEL_LOCAL_MEM_SIZE, &compiled_->own_local_bytes),
      "clGetKernelWorkGroupInfo");
  compiled_->parameters = FindParameters(backend, *compiled_, program());
}

void Kernel::Run(const Shape& global, const std::vector<KernelArgument>& arguments,
                 const Shape& local) const {
  const std::string& name = compiled_->name;
  RequireRange(*compiled_, global, local);
  const size_t blocks = std::count_if(
      arguments.begin(), arguments.end(),
      [](const KernelArgument& each) { return each.value_.empty() && !each.local_bytes_; });
  const size_t parameters = compiled_->parameter_count;
  const bool takes_offsets = parameters == arguments.size() + blocks;
  Require(takes_offsets || parameters == arguments.size(),
          "{}: has {} parameters, and got {} arguments, of which {} are blocks", name, parameters,
          arguments.size(), blocks);

  internal::Engine& engine = internal::Engine::Of(*device_);
  internal::Work work{name, {}};
  internal::opencl::KernelCall call(*compiled_);
  size_t parameter = 0;
  // A driver would take a number for a buffer's address, and any bits for those of another type.
  const auto next_parameter = [&](Passed passed, const auto& mismatch) {
    const size_t index = parameter++;
    if (compiled_->parameters->empty()) return;
    const KernelParameter& declared = (*compiled_->parameters)[index];
    RequirePassedAs(passed, declared, name, index);
    const std::string given = mismatch(declared);
    Require(given.empty(), "{}: parameter {} is `{}`, but got {}", name, index, declared.type,
            given);
  };
  uint64_t local_bytes = compiled_->own_local_bytes;
  for (const KernelArgument& argument : arguments) {
    if (argument.local_bytes_) {
      next_parameter(Passed::kLocalMemory, [](const KernelParameter&) { return std::string(); });
      const size_t bytes = *argument.local_bytes_;
      const uint64_t limit =
          internal::opencl::Backend::Of(static_cast<const OpenclDevice&>(*device_))
              .device.local_memory_bytes;
      Require(bytes > 0, "{}: the local memory for parameter {} needs at least one byte", name,
              parameter - 1);
      Require(bytes <= limit && local_bytes <= limit - bytes,
              "{}: parameter {} asks for {} bytes of local memory, but the device has {}, of which "
              "the kernel already takes {}",
              name, parameter - 1, bytes, limit, local_bytes);
      local_bytes += bytes;
      call.WithLocalMemory(static_cast<uint32_t>(bytes));
      continue;
    }
    if (!argument.value_.empty()) {
      next_parameter(Passed::kValue, [&](const KernelParameter& declared) {
        return Mismatch(declared, argument.number_, argument.value_);
      });
      call.WithBytes(argument.value_);
      continue;
    }
    next_parameter(Passed::kBlock, [&](const KernelParameter& declared) {
      const bool suits = !argument.dtype_ || PointsAt(declared, *argument.dtype_);
      return suits ? std::string() : fmt::format("a tensor of {}", *argument.dtype_);
    });
    Require(argument.block_ != nullptr, "{}: the block for parameter {} is null", name,
            parameter - 1);
    internal::BlockImpl& block = internal::Impl(*argument.block_);
    Require(engine.ComputesOn(block), "{}: parameter {} needs this device's own memory, got {}",
            name, parameter - 1, block);
    Require(takes_offsets || argument.offset_ == 0,
            "{}: parameter {} has offset {}, so the kernel needs a `long` after each pointer", name,
            parameter - 1, argument.offset_);
    work.footprint.Add(block,
                       argument.is_written_ ? internal::Access::kWrite : internal::Access::kRead,
                       argument.bytes_.begin, argument.bytes_.end);
    call.With(block.memory().buffer);
    if (!takes_offsets) continue;
    next_parameter(Passed::kValue, [](const KernelParameter& declared) {
      const bool is_long =
          declared.size == 0 || (declared.size == sizeof(int64_t) &&
                                 AreIntegersOfOneSize(declared.number, {NumberType::kSigned, 8}));
      return std::string(is_long ? "" : "the offset of a block, which is a `long`");
    });
    call.With(argument.offset_);
  }
  if (global.count() == 0) return;
  internal::Plan plan(engine, work);
  call.Over(global, local);
  if (engine.spec().check_access()) {
    plan.Add("kernel",
             [call, name, &engine, footprint = work.footprint](internal::Lane& lane) mutable {
               RunCheckingReads(name, footprint, engine, lane, [&] { call.Enqueue(lane); });
             });
  } else {
    call.AddTo(plan, "kernel");
  }
  engine.Submit({std::move(work)});
}

}  // namespace cleat
