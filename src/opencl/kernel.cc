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
  if (!compiled_->parameters)
    compiled_->parameters = FindParameters(backend, *compiled_, program());
}

void Kernel::Run(const Shape& global, const std::vector<KernelArgument>& arguments,
                 const Shape& local) const {
  const std::string& name = compiled_->name;
  RequireRange(*compiled_, global, local);
  const size_t blocks =
      std::count_if(arguments.begin(), arguments.end(),
                    [](const KernelArgument& each) { return each.value_.empty(); });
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
  const auto next_parameter = [&](bool is_pointer, const auto& mismatch) {
    const size_t index = parameter++;
    if (compiled_->parameters->empty()) return;
    const KernelParameter& declared = (*compiled_->parameters)[index];
    Require(declared.is_pointer == is_pointer, "{}: parameter {} is {}a pointer, but got {}", name,
            index, is_pointer ? "not " : "", is_pointer ? "a block" : "a value");
    const std::string given = mismatch(declared);
    Require(given.empty(), "{}: parameter {} is `{}`, but got {}", name, index, declared.type,
            given);
  };
  for (const KernelArgument& argument : arguments) {
    if (!argument.value_.empty()) {
      next_parameter(false, [&](const KernelParameter& declared) {
        return Mismatch(declared, argument.number_, argument.value_);
      });
      call.WithBytes(argument.value_);
      continue;
    }
    next_parameter(true, [&](const KernelParameter& declared) {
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
                       argument.is_written_ ? internal::Access::kWrite : internal::Access::kRead);
    call.With(block.memory().buffer);
    if (!takes_offsets) continue;
    next_parameter(false, [](const KernelParameter& declared) {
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
