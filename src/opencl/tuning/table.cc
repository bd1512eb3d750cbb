#include "opencl/tuning/table.h"

#include <google/protobuf/text_format.h>

#include <algorithm>
#include <array>

#include "base/message_reader.h"
#include "base/os.h"
#include "base/text.h"
#include "cleat/tuning.pb.h"
#include "opencl/gemm/family.h"
#include "opencl/programs/program_source.h"

namespace cleat::internal::opencl {
namespace {

constexpr unsigned kTuningVersion = 1;
// So that a table stays within the limit on text files.
constexpr size_t kMostMeasured = 500;
constexpr size_t kMostConvolutions = 150;
constexpr size_t kMostAttentions = 50;

// In the order of TuningTable::Gemm::Operands.
constexpr std::array kOperandTypes = {DType::kF32, DType::kF64, DType::kBF16};

std::string DriverOf(const PhysicalDevice& device) { return device.platform + " " + device.driver; }

GemmKernel KernelFrom(const TuningTable::Kernel& stored, DType operands, const std::string& path) {
  const auto number = [](uint32_t value) { return static_cast<int>(std::min(value, 1U << 16)); };
  GemmKernel kernel{nullptr,
                    number(stored.m()),
                    number(stored.n()),
                    number(stored.k()),
                    number(stored.each_m()),
                    number(stored.each_n()),
                    number(stored.vector_width()),
                    number(stored.stages())};
  // Families may share a kind, if their rules tell them apart.
  for (const GemmFamily* family : GemmFamilies()) {
    if (family->traits.table_name != TuningTable::Kernel::Kind_Name(stored.kind())) continue;
    kernel.family = family;
    if (IsWellFormed(kernel, operands)) return kernel;
  }
  throw FieldError(path + ".kernel",
                   kernel.family == nullptr
                       ? "there is no such kind of kernel"
                       : fmt::format("there is no kernel {} for {}", ToString(kernel), operands));
}

GemmProblem::Operand OperandFrom(const TuningTable::Operand& stored) {
  return {stored.transposed(), stored.has_alignment() ? stored.alignment() : kLineBytes};
}

MeasuredAttention AttentionFrom(const TuningTable::Attention& stored, const std::string& path) {
  RequireField(stored.queries() > 0 && stored.keys() > 0 && stored.head() > 0, path,
               "queries, keys and head must be above 0");
  // Of families that share a kind, the last has the blocks for attention.
  AttentionKernel kernel{nullptr, stored.items(), stored.own_rows(), stored.tile_rows()};
  for (const GemmFamily* family : GemmFamilies()) {
    if (family->traits.table_name == TuningTable::Kernel::Kind_Name(stored.kind()))
      kernel.family = family;
  }
  RequireField(kernel.family != nullptr, path + ".kind", "there is no such kind of kernel");
  return {{stored.queries(), stored.keys(), stored.head(), stored.backward()},
          kernel,
          stored.microseconds()};
}

GemmTuning GemmFrom(const TuningTable::Gemm& stored, GemmClass type, const std::string& prefix) {
  const double split_allowance = stored.has_split_allowance() ? stored.split_allowance() : 1;
  RequireField(split_allowance >= 1, prefix, "split_allowance must be at least 1");
  GemmTuning tuning{{stored.launch_ns(), stored.bytes_per_ns(), split_allowance}, {}, {}};
  RequireField(stored.ratings().empty() || (stored.launch_ns() >= 0 && stored.bytes_per_ns() > 0),
               prefix, "launch_ns must be at least 0, and bytes_per_ns above 0");
  for (const TuningTable::Rating& rating : stored.ratings()) {
    const std::string path = fmt::format("{}.ratings[{}]", prefix, tuning.ratings.size());
    const double k_major_cost = rating.has_k_major_cost() ? rating.k_major_cost() : 1;
    RequireField(k_major_cost > 0 && rating.rate() > 0 && rating.unaligned_rate() > 0 &&
                     rating.start_ns() >= 0 && rating.extra_k() >= 0 && rating.filling() >= 1 &&
                     rating.filling() <= 1024,
                 path,
                 "the rates and k_major_cost must be above 0, start_ns and extra_k at least 0, and "
                 "filling 1 to 1024");
    tuning.ratings.push_back({KernelFrom(rating.kernel(), type.operands, path), rating.rate(),
                              rating.unaligned_rate(), k_major_cost, rating.start_ns(),
                              rating.extra_k(), static_cast<int>(rating.filling())});
  }
  for (const TuningTable::Product& product : stored.products()) {
    const std::string path = fmt::format("{}.products[{}]", prefix, tuning.measured.size());
    const GemmKernel kernel = KernelFrom(product.kernel(), type.operands, path);
    const unsigned most_parts = kernel.family->traits.is_library ? 1 : kMostParts;
    RequireField(product.parts() >= 1 && product.parts() <= most_parts, path + ".parts",
                 "must be from 1 to {}, got {}", most_parts, product.parts());
    tuning.measured.push_back(
        {{type, product.batches(), product.m(), product.n(), product.k(), OperandFrom(product.a()),
          OperandFrom(product.b()), product.sums_rows()},
         {kernel, static_cast<int>(product.parts())},
         product.microseconds()});
  }
  for (const TuningTable::Kernel& kernel : stored.wrong()) {
    tuning.wrong.push_back(KernelFrom(kernel, type.operands, prefix));
  }
  for (const TuningTable::Attention& attention : stored.attentions()) {
    tuning.attentions.push_back(AttentionFrom(
        attention, fmt::format("{}.attentions[{}]", prefix, tuning.attentions.size())));
  }
  return tuning;
}

Tuning TuningFrom(const TuningTable& table) {
  Tuning tuning;
  for (const TuningTable::Gemm& stored : table.gemm()) {
    const std::string path = fmt::format("gemm[{}]", tuning.size());
    const GemmClass type{kOperandTypes.at(stored.operands()), stored.tensor_cores(),
                         stored.convolution()};
    RequireField(!tuning.contains(type), path, "an earlier entry is for the same products");
    tuning[type] = GemmFrom(stored, type, path);
  }
  return tuning;
}

Tuning Embedded(const std::string& name) {
  TuningTable table;
  return ReadMessage(EmbeddedFile(name), name, table).Locate([&] { return TuningFrom(table); });
}

std::string TextOf(const GemmKernel& kernel) {
  std::string text = fmt::format("{{ kind: {}", kernel.family->traits.table_name);
  for (const auto& [name, value] : {std::pair{"m", kernel.m},
                                    {"n", kernel.n},
                                    {"k", kernel.k},
                                    {"each_m", kernel.each_m},
                                    {"each_n", kernel.each_n},
                                    {"vector_width", kernel.vector_width},
                                    {"stages", kernel.stages}}) {
    if (value > 0) text += fmt::format(" {}: {}", name, value);
  }
  return text + " }";
}

std::string TextOf(const GemmProblem& problem) {
  const auto operand = [](GemmProblem::Operand side) {
    return fmt::format(
        "{{{}{} }}", side.transposed ? " transposed: true" : "",
        side.alignment < kLineBytes ? fmt::format(" alignment: {}", side.alignment) : "");
  };
  return fmt::format("batches: {} m: {} n: {} k: {} a {} b {}{}", problem.batches, problem.m,
                     problem.n, problem.k, operand(problem.a), operand(problem.b),
                     problem.sums_rows ? " sums_rows: true" : "");
}

// Protobuf's printer would take a line for each number, and give it 17 digits.
std::string TextOf(GemmClass type, const GemmTuning& tuning) {
  const auto operands = static_cast<TuningTable::Gemm::Operands>(
      std::find(kOperandTypes.begin(), kOperandTypes.end(), type.operands) - kOperandTypes.begin());
  std::string text = fmt::format(
      "gemm {{\n  operands: {} tensor_cores: {}{} launch_ns: {:.0f} bytes_per_ns: {:.4g}\n",
      TuningTable::Gemm::Operands_Name(operands), type.tensor_cores,
      type.has_im2col ? " convolution: true" : "", tuning.overheads.launch_ns,
      tuning.overheads.bytes_per_ns);
  if (tuning.overheads.split_allowance != 1)
    text += fmt::format("  split_allowance: {:.3g}\n", tuning.overheads.split_allowance);
  for (const Rating& rating : tuning.ratings) {
    text += fmt::format(
        "  ratings {{ kernel {}\n            rate: {:.4g} unaligned_rate: {:.4g} k_major_cost: "
        "{:.3g} start_ns: {:.0f} "
        "extra_k: {:.0f} filling: {} }}\n",
        TextOf(rating.kernel), rating.rate, rating.unaligned_rate, rating.k_major_cost,
        rating.start_ns, rating.extra_k, rating.filling);
  }
  const size_t most_measured = type.has_im2col ? kMostConvolutions : kMostMeasured;
  for (size_t i = 0; i < std::min(tuning.measured.size(), most_measured); ++i) {
    const auto& [problem, method, microseconds] = tuning.measured[i];
    text +=
        fmt::format("  products {{ {}\n             kernel {} parts: {} microseconds: {:.2f} }}\n",
                    TextOf(problem), TextOf(method.kernel), method.parts, microseconds);
  }
  for (size_t i = 0; i < std::min(tuning.attentions.size(), kMostAttentions); ++i) {
    const auto& [problem, kernel, microseconds] = tuning.attentions[i];
    text += fmt::format(
        "  attentions {{ queries: {} keys: {} head: {} backward: {}\n               kind: {} "
        "items: {} own_rows: {} tile_rows: {} microseconds: {:.2f} }}\n",
        problem.queries, problem.keys, problem.head, problem.is_backward,
        kernel.family->traits.table_name, kernel.items, kernel.own_rows, kernel.tile_rows,
        microseconds);
  }
  for (const GemmKernel& kernel : tuning.wrong) text += "  wrong " + TextOf(kernel) + "\n";
  return text + "}\n";
}

}  // namespace

std::string ToString(const AttentionProblem& problem) {
  return fmt::format("attention {}x{}x{}{}", problem.queries, problem.keys, problem.head,
                     problem.is_backward ? " backward" : "");
}

const Tuning& GenericTuning() {
  static const auto* const kTuning = new Tuning(Embedded("tuning/generic.textproto"));
  return *kTuning;
}

const Tuning& TuningForCpus() {
  static const auto* const kTuning = new Tuning(Embedded("tuning/pocl.textproto"));
  return *kTuning;
}

const Tuning& ShippedTuning(const PhysicalDevice& device) {
  static const auto* const kNone = new Tuning;
  if (device.nvidia_capability == kHopper) {
    static const auto* const kForHopper = new Tuning(Embedded("tuning/hopper.textproto"));
    return *kForHopper;
  }
  if (device.platform == "Portable Computing Language" && device.type == "CPU")
    return TuningForCpus();
  return *kNone;
}

std::string DataPathFor(const PhysicalDevice& device, std::string_view folder) {
  const std::string home = os::DataHome();
  if (home.empty()) return {};
  std::string name;
  for (const char c : Lowercase(device.name + " " + device.driver).substr(0, 200)) {
    const bool is_plain = (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || c == '.';
    if (is_plain || !name.ends_with('-')) name += is_plain ? c : '-';
  }
  return fmt::format("{}/cleat/{}/{}.textproto", home, folder, name);
}

Tuning ReadTuning(const std::filesystem::path& path, const PhysicalDevice& device) {
  std::error_code ignored;
  if (!std::filesystem::exists(path, ignored)) return {};
  TuningTable table;
  return ReadMessageFile(path, table).Locate([&] {
    RequireKnownVersion("version", table.version(), kTuningVersion);
    RequireField(table.has_device() && table.has_driver(), "",
                 "it does not name its device and driver, so it may have been cut short");
    RequireField(table.device() == device.name && table.driver() == DriverOf(device), "device",
                 "it is for {} with {}, and this is {} with {}", table.device(), table.driver(),
                 device.name, DriverOf(device));
    return TuningFrom(table);
  });
}

Tuning TuningToExtend(const std::filesystem::path& path, const PhysicalDevice& device) {
  std::error_code error;
  try {
    return ReadTuning(path, device);
  } catch (const InvalidArgument&) {
    if (!std::filesystem::is_regular_file(path, error)) throw;
  }
  std::string aside = path.string() + ".old";
  while (std::filesystem::exists(aside, error)) aside += ".old";
  std::filesystem::rename(path, aside, error);
  Require<Error>(!error, "cannot move {} aside: {}", path.string(), error.message());
  Log(LogLevel::kInfo, "moved that tuning table to {}", aside);
  return {};
}

void SaveTuning(const std::filesystem::path& path, const PhysicalDevice& device,
                const Tuning& tuning) {
  std::string text =
      fmt::format("# A cleat.TuningTable, written by cleat.\nversion: {}\n", kTuningVersion);
  for (const auto& [type, gemm] : tuning) text += TextOf(type, gemm);
  TuningTable owner;
  owner.set_device(device.name);
  owner.set_driver(DriverOf(device));
  std::string names;
  static_cast<void>(google::protobuf::TextFormat::PrintToString(owner, &names));
  os::FileDraft file(path);
  file.Write(text + names);
  file.Commit(/*durably=*/true);
}

}  // namespace cleat::internal::opencl
