#include <fmt/format.h>

#include <cmath>

#include "benchmarks.h"
#include "commands.h"
#include "output.h"
#include "profile_table.h"

namespace cleat::command {
namespace {

void Print(const bench::Timing& timing, bool json) {
  JsonObject row = {{"name", timing.name},
                    {"precision", timing.precision},
                    {"median_us", std::round(timing.median_us * 1000) / 1000}};
  std::string line =
      fmt::format("{:<44} {:<10}{:>12.2f} us", timing.name, timing.precision, timing.median_us);
  if (timing.operations) {
    const double giga = *timing.operations / timing.median_us / 1e3;
    line += giga < 1000 ? fmt::format("{:>9.1f} GFLOP/s", giga)
                        : fmt::format("{:>9.1f} TFLOP/s", giga / 1e3);
  }
  if (timing.bytes) line += fmt::format("{:>9.1f} GB/s", *timing.bytes / timing.median_us / 1e3);
  if (timing.baseline_us) {
    row.emplace_back("baseline_us", std::round(*timing.baseline_us * 1000) / 1000);
    line += fmt::format("  baseline {:.2f} us", *timing.baseline_us);
  }
  if (timing.peak_bytes) {
    row.emplace_back("peak_bytes", *timing.peak_bytes);
    line += fmt::format("  peak {}", FormatBytes(*timing.peak_bytes));
  }
  if (timing.parameters) row.emplace_back("parameters", *timing.parameters);
  if (timing.error) {
    row.emplace_back("error", *timing.error);
    line += fmt::format("  error {:.1e}", *timing.error);
  }
  json ? PrintJson(row) : PrintLine(line);
}

}  // namespace

void Bench(const CommonOptions& common, const BenchOptions& options) {
  const auto introduce = [&](const DeviceInfo& device) {
    if (!common.json) PrintLine(fmt::format("{} ({})", device.name, device.spec));
  };
  const std::vector<ProfileRecord> profile =
      bench::Run({common.device, options.names, options.precisions, options.shapes, common.profile},
                 {.on_start = introduce,
                  .on_timing = [&](const bench::Timing& timing) { Print(timing, common.json); },
                  .on_message = PrintMessage});
  if (!common.profile.empty()) PrintProfileTable(common.profile, profile, common.json);
}

}  // namespace cleat::command
