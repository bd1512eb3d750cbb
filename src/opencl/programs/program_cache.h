// Keeps the driver's binaries on disk.
//
// A file's name is a hash of everything that decides its contents. It holds a format tag, a hash of
// the binary, and the binary. Files appear by renaming, so processes can share a folder. No trouble
// with the folder is an error, since a program can always be built again.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/file_lock.h"

namespace cleat::internal::opencl {

struct ProgramCache {
  // Nothing if the file is missing or damaged.
  std::optional<std::string> Find(std::string_view key) const;
  // Waits while another process is building this, and makes others wait while the result lives. It
  // is null if the folder has no locks, or the other process seems stuck.
  std::unique_ptr<FileLock> Reserve(std::string_view key) const;
  void Store(std::string_view key, std::string_view binary) const;

  std::filesystem::path folder;  // If it is empty, nothing is kept.
  uint64_t limit = 0;            // In bytes.
};

}  // namespace cleat::internal::opencl
