#include "profile_table.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "output.h"

namespace cleat::command {

void PrintProfileTable(const std::string& trace, const std::vector<ProfileRecord>& records,
                       bool json) {
  struct Total {
    double nanoseconds = 0;
    double bytes = 0;
    double operations = 0;
    int64_t calls = 0;
  };
  std::map<std::string, Total> totals;
  double all = 0;
  for (const ProfileRecord& record : records) {
    Total& total = totals[fmt::format("{} ({})", record.name, record.kind)];
    total.nanoseconds += static_cast<double>(record.end_ns - record.start_ns);
    total.bytes += static_cast<double>(record.bytes);
    total.operations += static_cast<double>(record.operations);
    ++total.calls;
    all += static_cast<double>(record.end_ns - record.start_ns);
  }
  std::vector<std::pair<std::string, Total>> rows(totals.begin(), totals.end());
  std::sort(rows.begin(), rows.end(), [](const auto& a, const auto& b) {
    return a.second.nanoseconds > b.second.nanoseconds;
  });

  size_t width = 0;
  for (const auto& [op, total] : rows) width = std::max(width, op.size());
  std::string table = fmt::format(
      "The trace is in {}; ui.perfetto.dev opens it.\n{:<{}}{:>8}{:>12}{:>7}{:>11}{:>9}{:>9}",
      trace, "op", width, "calls", "total ms", "share", "mean us", "GB/s", "TFLOP/s");
  for (const auto& [op, total] : rows) {
    const double time = std::max(total.nanoseconds, 1.0);
    const auto rate = [](double value, int digits) {
      return value > 0 ? fmt::format("{:.{}f}", value, digits) : "-";
    };
    table += fmt::format("\n{:<{}}{:>8}{:>12.2f}{:>6.1f}%{:>11.1f}{:>9}{:>9}", op, width,
                         total.calls, time / 1e6, 100 * time / std::max(all, 1.0),
                         time / 1e3 / static_cast<double>(total.calls), rate(total.bytes / time, 1),
                         rate(total.operations / time / 1e3, 3));
  }
  json ? PrintMessage(table) : PrintLine(table);
}

}  // namespace cleat::command
