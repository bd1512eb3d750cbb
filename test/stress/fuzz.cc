// libFuzzer's targets, one for each reader; tools/fuzz runs them. CLEAT_FUZZ names the reader. Any
// ending but a result or InvalidArgument is a bug.
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <map>

#include "base/message_reader.h"
#include "base/text.h"
#include "cleat/cleat.h"
#include "cleat/job.h"
#include "device/spec.h"
#include "opencl/gemm/ranking.h"
#include "opencl/tuning/table.h"

namespace cleat::test {
namespace {

const std::shared_ptr<Device>& Host() {
  static const std::shared_ptr<Device> kHost =
      OpenDevice(R"(cpu { threads: 1 } memory_limit: "256 MiB")");
  return kHost;
}

const std::string& FileOf(std::string_view bytes) {
  static const std::string kPath = "/proc/self/fd/" + std::to_string(memfd_create("input", 0));
  std::ofstream(kPath, std::ios::binary) << bytes;
  return kPath;
}

void ReadSpecOrJob(std::string_view bytes) {
  try {
    DeviceSpec spec;
    internal::ReadMessageFile(FileOf(bytes), spec);
    internal::ValidateSpec(spec);
  } catch (const InvalidArgument&) {
    const job::JobFile job(FileOf(bytes));
  }
}

void ReadSize(std::string_view text) {
  const std::optional<uint64_t> size = internal::ParseBytes(text);
  if (size && *size < (1ULL << 53) && internal::ParseBytes(std::to_string(*size)) != size)
    std::abort();
}

void ReadAnyArray(std::string_view bytes) {
  const TensorFile file(FileOf(bytes));
  const Tensor whole = file.Load(Host());
  if (whole.rank() == 0 || whole.shape()[0] == 0) return;
  file.ReadRows(std::vector{whole.shape()[0] - 1}, Slice(whole, 0, 0, 1));
}

void ReadNpy(std::string_view bytes) {
  LoadNpy(Host(), FileOf(bytes));
  ReadAnyArray(bytes);
}

void ReadSafetensors(std::string_view bytes) {
  LoadSafetensors(Host(), FileOf(bytes));
  ReadAnyArray(bytes);
}

// A table that opens must also be safe to choose kernels by.
void ReadTable(std::string_view bytes) {
  namespace opencl = internal::opencl;
  opencl::PhysicalDevice device;
  device.name = "A device";
  device.platform = "A platform";
  device.driver = "1.0";
  device.compute_units = 8;
  device.largest_group = 1024;
  device.local_memory_bytes = 48 << 10;
  const opencl::Tuning tuning = opencl::ReadTuning(FileOf(bytes), device);
  for (const auto& [type, entries] : tuning)
    RankMethods({type, 1, 100, 200, 300}, tuning, {}, device);
}

}  // namespace
}  // namespace cleat::test

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace cleat::test;
  static const auto kRead = std::map<std::string, void (*)(std::string_view)>{
      {"messages", ReadSpecOrJob},
      {"sizes", ReadSize},
      {"idx", ReadAnyArray},
      {"npy", ReadNpy},
      {"safetensors", ReadSafetensors},
      {"tuning", ReadTable}}.at(std::getenv("CLEAT_FUZZ"));
  try {
    kRead({reinterpret_cast<const char*>(data), size});
  } catch (const cleat::InvalidArgument&) {
    return 0;
  }
  return 0;
}
