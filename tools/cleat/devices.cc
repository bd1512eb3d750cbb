#include <fmt/ranges.h>
#include <google/protobuf/text_format.h>

#include "cleat/device_spec.pb.h"
#include "cleat/error.h"
#include "cleat/platform.h"
#include "commands.h"
#include "output.h"

namespace cleat::command {
namespace {

JsonObject FieldsOf(const DeviceInfo& info) {
  return {{"spec", info.spec},
          {"name", info.name},
          {"type", info.type},
          {"platform", info.platform},
          {"driver", info.driver},
          {"memory_bytes", static_cast<int64_t>(info.memory_bytes)},
          {"max_buffer_bytes", static_cast<int64_t>(info.max_buffer_bytes)},
          {"max_work_group_size", info.max_work_group_size},
          {"local_memory_bytes", static_cast<int64_t>(info.local_memory_bytes)},
          {"subgroup_sizes", info.subgroup_sizes},
          {"compute_units", info.compute_units},
          {"precisions", info.precisions},
          {"gemm_providers", info.gemm_providers},
          {"notes", info.notes}};
}

void Print(const DeviceInfo& info, std::string_view prefix) {
  const auto row = [&](std::string_view label, const std::string& value) {
    PrintLine(fmt::format("{}  {:<12}{}", prefix, label, value));
  };
  PrintLine(fmt::format("{}{} ({})", prefix, info.name, info.type));
  row("spec", info.spec);
  row("driver", info.platform.empty() ? info.driver : info.platform + " " + info.driver);
  row("memory", FormatBytes(info.memory_bytes));
  row("buffers", "up to " + FormatBytes(info.max_buffer_bytes));
  row("compute", fmt::format("{} unit{}", info.compute_units, info.compute_units == 1 ? "" : "s"));
  if (info.max_work_group_size > 0) {
    row("work-groups", fmt::format("up to {} work-items and {} of local memory",
                                   info.max_work_group_size, FormatBytes(info.local_memory_bytes)));
  }
  if (!info.subgroup_sizes.empty())
    row("subgroups", fmt::to_string(fmt::join(info.subgroup_sizes, " ")));
  row("precisions", fmt::to_string(fmt::join(info.precisions, " ")));
  row("gemm", fmt::to_string(fmt::join(info.gemm_providers, " ")));
  for (const std::string& note : info.notes) row("note", note);
}

// The text form is itself a spec file.
void PrintOpened(const Device& device, bool json) {
  std::string spec;
  google::protobuf::TextFormat::Printer printer;
  printer.SetUseUtf8StringEscaping(true);
  printer.SetSingleLineMode(json);
  static_cast<void>(printer.PrintToString(device.spec(), &spec));
  spec.erase(spec.find_last_not_of(" \n") + 1);
  if (json) {
    JsonObject object = FieldsOf(device.info());
    object.emplace_back("full_spec", spec);
    PrintJson(object);
  } else {
    Print(device.info(), "# ");
    PrintLine(spec);
  }
}

}  // namespace

void Devices(const CommonOptions& common) {
  if (!common.device.empty()) return PrintOpened(*OpenDevice(common.device), common.json);
  const std::vector<DeviceInfo> devices = ListDevices();
  for (const DeviceInfo& info : devices) common.json ? PrintJson(FieldsOf(info)) : Print(info, "");
  if (devices.size() > 1) return;
  try {
    OpenDevice("opencl");
  } catch (const Unsupported& why_there_is_none) {
    PrintMessage(why_there_is_none.what());
  }
}

}  // namespace cleat::command
