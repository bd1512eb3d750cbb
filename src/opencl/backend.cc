#include "opencl/backend.h"

#include "base/os.h"
#include "device/spec.h"
#include "opencl/gemm_tensor_cores.h"
#include "opencl/kernel_call.h"
#include "opencl/queue_lane.h"
#include "opencl/runtime.h"

namespace cleat::internal::opencl {
namespace {

const PhysicalDevice& ValidateAndSelect(const DeviceSpec& spec) {
  ValidateSpec(spec);
  Require(spec.has_opencl(), "OpenclDevice: the spec is for the CPU backend; use OpenDevice");
  return SelectDevice(spec);
}

void FillDefaults(const PhysicalDevice& device, DeviceSpec::Opencl& spec) {
  // The index counts among the matches, so it is taken again among the devices of this name.
  uint32_t namesakes_before = 0;
  DeviceSpec::Opencl::Type type = DeviceSpec::Opencl::ANY;
  DeviceSpec::Opencl::Type_Parse(device.type, &type);
  spec.set_type(type);
  spec.set_platform(device.platform);
  spec.set_name(device.name);
  for (int i = 0; i < device.index; ++i) {
    namesakes_before += static_cast<uint32_t>(Matches(PhysicalDevices()[i], spec));
  }
  spec.set_index(namesakes_before);

  spec.set_gemm(spec.gemm());
  spec.set_allow_tf32(spec.allow_tf32());
  if (!spec.has_tensor_cores()) spec.set_tensor_cores(true);
  if (!spec.has_program_cache()) {
    const std::string home = os::CacheHome();
    spec.set_program_cache(home.empty() ? home : home + "/cleat");
  }
}

}  // namespace

Backend::Backend(const DeviceSpec& spec)
    : device(ValidateAndSelect(spec)),
      runtime(Runtime::For(device)),
      faults(std::make_shared<FaultBuffer>(runtime)) {
  setup = std::make_unique<DeviceSetup>(
      DeviceSetup{device.index, spec, device.memory_bytes, device.largest_block, runtime.get()});
  DeviceSpec::Opencl& settings = *setup->spec.mutable_opencl();
  FillDefaults(device, settings);
  program_cache = settings.program_cache();
  allow_tf32 = settings.allow_tf32();
  if (settings.gemm() == DeviceSpec::Opencl::CLBLAST) gemm = GemmChoice::kClblast;
  if (settings.gemm() == DeviceSpec::Opencl::TENSOR_CORES) gemm = GemmChoice::kTensorCores;
  tensor_cores = std::make_unique<TensorCores>(*this, settings.tensor_cores());
  if (gemm == GemmChoice::kTensorCores) {
    const std::string obstacle = tensor_cores->Obstacle();
    Require<Unsupported>(obstacle.empty(), "The spec asks for TENSOR_CORES on {}, but {}",
                         device.name, obstacle);
  }
}

Backend::~Backend() = default;

CompiledKernel& Backend::Kernel(const std::string& key, const char* name,
                                const std::function<ProgramSource()>& source) const {
  return runtime->Kernel(key, name, source, program_cache);
}

ProgramSource Backend::NewProgram(std::string_view name, DType arithmetic) const {
  ProgramSource source{std::string(name)};
  if (device.divides_exactly) source.options += " -cl-fp32-correctly-rounded-divide-sqrt";
  source.Define("REAL", ClTypeName(arithmetic));
  source.Define("INTEGER_ARITHMETIC", !IsFloating(arithmetic));
  source.Define("MAX_GROUP_SIZE", kMaxGroupSize);
  source.Include({"storage.cl"});
  return source;
}

std::string_view ClTypeName(DType dtype) {
  switch (dtype) {
    case DType::kF64:
      return "double";
    case DType::kF32:
      return "float";
    case DType::kI64:
      return "long";
    case DType::kI32:
      return "int";
    case DType::kU8:
    case DType::kBool:
      return "uchar";
    default:
      Fail("OpenCL C has no arithmetic in {}", dtype);
  }
}

}  // namespace cleat::internal::opencl
