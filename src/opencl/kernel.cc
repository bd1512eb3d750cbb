#include "cleat/kernel.h"

#include <algorithm>
#include <utility>

#include "cleat/opencl_device.h"
#include "device/engine.h"
#include "opencl/kernel_call.h"
#include "opencl/runtime.h"

namespace cleat {

using internal::Require;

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

}  // namespace

Kernel::Kernel(std::shared_ptr<Device> device, const std::string& source, const std::string& name,
               const std::string& options)
    : device_(std::move(device)) {
  Require(device_ != nullptr, "Kernel: the device is null");
  const auto* opencl = dynamic_cast<const OpenclDevice*>(device_.get());
  Require<Unsupported>(opencl != nullptr,
                       "Kernel \"{}\": needs an OpenCL device; on CppCPU, use Exec", name);
  const std::string key = fmt::format("user {} {}{}", options.size(), options, source);
  compiled_ = &internal::opencl::Backend::Of(*opencl).Kernel(key, name.c_str(), [&] {
    return internal::opencl::ProgramSource{name, source, options + " -cl-kernel-arg-info"};
  });
}

void Kernel::Run(const Shape& global, const std::vector<KernelArgument>& arguments,
                 const Shape& local) const {
  const std::string& name = compiled_->name;
  RequireRange(*compiled_, global, local);
  const size_t blocks =
      std::count_if(arguments.begin(), arguments.end(),
                    [](const KernelArgument& each) { return each.value_.empty(); });
  const size_t parameters = compiled_->takes_pointer.size();
  const bool takes_offsets = parameters == arguments.size() + blocks;
  Require(takes_offsets || parameters == arguments.size(),
          "{}: has {} parameters, and got {} arguments, of which {} are blocks", name, parameters,
          arguments.size(), blocks);

  internal::Engine& engine = internal::Engine::Of(*device_);
  internal::Work work{name, {}};
  internal::opencl::KernelCall call(*compiled_);
  size_t parameter = 0;
  // A driver would take a number for a buffer's address, and crash.
  const auto next_parameter = [&](bool is_pointer) {
    Require(compiled_->takes_pointer[parameter].value_or(is_pointer) == is_pointer,
            "{}: parameter {} is {}a pointer, but got {}", name, parameter,
            is_pointer ? "not " : "", is_pointer ? "a block" : "a value");
    ++parameter;
  };
  for (const KernelArgument& argument : arguments) {
    next_parameter(argument.value_.empty());
    if (!argument.value_.empty()) {
      call.WithBytes(argument.value_);
      continue;
    }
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
    next_parameter(false);
    call.With(argument.offset_);
  }
  if (global.count() == 0) return;
  internal::Plan plan(engine, work);
  call.Over(global, local).AddTo(plan, "kernel");
  engine.Submit({std::move(work)});
}

}  // namespace cleat
