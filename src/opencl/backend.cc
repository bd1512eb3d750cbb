#include "opencl/backend.h"

#include "base/arithmetic.h"
#include "base/os.h"
#include "base/text.h"
#include "device/parallel.h"
#include "device/spec.h"
#include "opencl/gemm/dispatcher.h"
#include "opencl/programs/kernel_call.h"
#include "opencl/runtime/queue_lane.h"
#include "opencl/runtime/runtime.h"

namespace cleat::internal::opencl {
namespace {

const PhysicalDevice& ValidateAndSelect(const DeviceSpec& spec, cl_command_queue queue) {
  ValidateSpec(spec);
  Require(spec.has_opencl(), "OpenclDevice: the spec is for the CPU backend; use OpenDevice");
  if (queue == nullptr) return SelectDevice(spec);

  const cl::CommandQueue adopted(queue, /*retainObject=*/true);
  const cl_command_queue_properties properties = InfoOf<CL_QUEUE_PROPERTIES>(adopted);
  Require((properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) == 0,
          "OpenclDevice: the queue must be in-order");
  Require(!spec.profiling() || (properties & CL_QUEUE_PROFILING_ENABLE) != 0,
          "OpenclDevice: `profiling: true` needs a queue made with CL_QUEUE_PROFILING_ENABLE");
  for (const PhysicalDevice& device : PhysicalDevices()) {
    if (device.id == InfoOf<CL_QUEUE_DEVICE>(adopted)()) return device;
  }
  Fail<Unsupported>("OpenclDevice: the queue is on a sub-device, or on no listed device");
}

std::shared_ptr<Runtime> RuntimeFor(const PhysicalDevice& device, cl_command_queue queue) {
  if (queue == nullptr) return Runtime::For(device);
  const cl::Context context = InfoOf<CL_QUEUE_CONTEXT>(cl::CommandQueue(queue, true));
  return {new Runtime(device, context()), [](const Runtime* runtime) {
            if (!IsExiting()) delete runtime;
          }};
}

// Oclgrind's simulated GPU and PoCL's single-threaded devices cannot take calls from two threads.
bool GainsByDeferral(const PhysicalDevice& device) {
  if (device.platform == "Portable Computing Language")
    return !device.name.starts_with("basic") && !device.name.starts_with("cpu-minimal");
  return device.type == "GPU" && device.platform != "Oclgrind";
}

void FillDefaults(const PhysicalDevice& device, DeviceSpec::Opencl& spec) {
  // The index counts among the matches, so it is taken again among the devices of this name.
  uint32_t namesakes_before = 0;
  DeviceSpec::Opencl::Type type = DeviceSpec::Opencl::ANY;
  spec.set_type(DeviceSpec::Opencl::Type_Parse(device.type, &type) ? type
                                                                   : DeviceSpec::Opencl::ANY);
  spec.set_platform(device.platform);
  spec.set_name(device.name);
  for (int i = 0; i < device.index; ++i) {
    namesakes_before += static_cast<uint32_t>(Matches(PhysicalDevices()[i], spec));
  }
  spec.set_index(namesakes_before);

  spec.set_gemm(spec.gemm());
  spec.set_allow_tf32(spec.allow_tf32());
  if (!spec.has_tensor_cores()) spec.set_tensor_cores(true);
  if (!spec.has_transfer_workers()) spec.set_transfer_workers(std::min(DefaultThreads(), 8));
  if (!spec.has_transfer_chunk()) spec.set_transfer_chunk("2 MiB");
  if (!spec.has_map_transfers()) spec.set_map_transfers(device.shares_host_memory);
  if (!spec.has_tuning_table()) spec.set_tuning_table(DataPathFor(device, "tuning"));
  if (!spec.has_ratings()) spec.set_ratings(DataPathFor(device, "ratings"));
  if (!spec.has_built_in_tuning()) spec.set_built_in_tuning(true);
  if (!spec.has_program_cache_limit()) spec.set_program_cache_limit("1 GiB");
  if (!spec.has_program_cache()) {
    const std::string home = os::CacheHome();
    spec.set_program_cache(home.empty() ? home : home + "/cleat");
  }
}

}  // namespace

Backend::Backend(const DeviceSpec& spec, cl_command_queue queue)
    : device(ValidateAndSelect(spec, queue)),
      runtime(RuntimeFor(device, queue)),
      faults(std::make_shared<FaultBuffer>(runtime)) {
  const uint64_t memory =
      std::min(device.memory_bytes, device.shares_host_memory ? os::UsableMemory() : UINT64_MAX);
  setup = std::make_unique<DeviceSetup>(
      DeviceSetup{device.index, spec, memory, device.largest_block, runtime.get()});
  // An integrated GPU leaves some of the memory to the program's own data, and to the desktop.
  if (!spec.has_memory_limit() && device.shares_host_memory && device.type != "CPU") {
    const uint64_t limit = std::min<uint64_t>(memory, os::UsableMemory() / 4 * 3);
    setup->spec.set_memory_limit(fmt::format("{} MiB", limit >> 20));
  }
  // The owner of a queue may wait on it directly.
  setup->gains_by_deferral = queue == nullptr && GainsByDeferral(device);
  DeviceSpec::Opencl& settings = *setup->spec.mutable_opencl();
  FillDefaults(device, settings);
  program_cache = {settings.program_cache(), *ParseBytes(settings.program_cache_limit())};
  uses_ptx = settings.tensor_cores() && device.nvidia_capability >= kAmpere;
  transfers = {static_cast<int>(settings.transfer_workers()),
               RoundUp(*ParseBytes(settings.transfer_chunk()), 64), settings.map_transfers()};
  if (queue != nullptr) {
    Check(clRetainCommandQueue(queue), "clRetainCommandQueue");
    adopted_queue.reset(queue, [](cl_command_queue gone) {
      if (!IsExiting()) clReleaseCommandQueue(gone);
    });
  }
  dispatcher = std::make_unique<GemmDispatcher>(*this, settings);
}

Backend::~Backend() = default;

CompiledKernel& Backend::FindKernel(const std::string& key, const char* name,
                                    const std::function<ProgramSource()>& source) const {
  return runtime->Kernel(uses_ptx, key, name, source, program_cache);
}

std::string Backend::FailureOf(const std::string& key, const std::function<std::string()>& subject,
                               const std::function<void()>& check, bool is_quiet) const {
  return runtime->verdicts(uses_ptx).Failure(
      key, [&] { return fmt::format("on {}, {}", device.name, subject()); }, check, is_quiet);
}

ProgramSource Backend::NewProgram(std::string_view name, DType arithmetic) const {
  RequireTypeSupported(name, arithmetic, device);
  ProgramSource source{std::string(name)};
  if (device.divides_exactly) source.options += " -cl-fp32-correctly-rounded-divide-sqrt";
  source.Define("REAL", ClTypeName(arithmetic));
  source.Define("HAS_PTX", uses_ptx);
  source.Define("IS_RUSTICL", device.platform == "rusticl");
  source.Define("MAX_GROUP_SIZE", kMaxGroupSize);
  // Intel's compiler for such GPUs would rather spill registers than give up subgroups of 32.
  const bool needs_narrow_subgroups = device.vendor == Vendor::kIntel &&
                                      !device.subgroup_sizes.empty() &&
                                      device.subgroup_sizes[0] == 16;
  source.Define("SUBGROUP_ATTRIBUTE",
                needs_narrow_subgroups ? "__attribute__((intel_reqd_sub_group_size(16)))" : "");
  source.Include({"programs/storage.cl"});
  return source;
}

void RequireTypeSupported(std::string_view op, DType dtype, const PhysicalDevice& device) {
  Require<Unsupported>(dtype != DType::kF64 || device.has_f64, "{}: {} has no f64 arithmetic", op,
                       device.name);
}

std::string_view ClTypeName(DType dtype) {
  const std::string_view name = DTypeInfoOf(dtype).opencl_name;
  Require(!name.empty(), "OpenCL C has no arithmetic in {}", dtype);
  return name;
}

}  // namespace cleat::internal::opencl
