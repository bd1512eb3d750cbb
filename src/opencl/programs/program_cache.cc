#include "opencl/programs/program_cache.h"

#include <xxhash.h>

#include <algorithm>
#include <atomic>
#include <fstream>
#include <thread>
#include <vector>

#include "base/os.h"
#include "base/require.h"

namespace cleat::internal::opencl {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kLargestFile = 256 << 20;
constexpr const char* kExtension = ".cleat-program";

std::string Hash(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

std::string NameFor(std::string_view key) { return Hash(key) + kExtension; }

std::string HeaderFor(std::string_view binary) { return "cleat program 1 " + Hash(binary) + "\n"; }

// Files with other names are not ours, so they neither count nor go.
void KeepWithin(const fs::path& folder, uint64_t limit) {
  struct File {
    fs::path path;
    uint64_t size;
    fs::file_time_type used;
  };
  std::vector<File> files;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    std::error_code gone;
    const uint64_t size = entry->file_size(gone);
    if (gone || entry->path().extension() != kExtension) continue;
    files.push_back({entry->path(), size, entry->last_write_time(gone)});
  }
  std::sort(files.begin(), files.end(), [](auto& a, auto& b) { return a.used > b.used; });
  uint64_t total = 0;
  for (const File& file : files) {
    total += file.size;
    if (total > limit) fs::remove(file.path, error);
  }
}

}  // namespace

std::optional<std::string> ProgramCache::Find(std::string_view key) const {
  if (folder.empty()) return std::nullopt;
  const fs::path path = folder / NameFor(key);
  std::error_code error;
  const uint64_t size = fs::file_size(path, error);
  if (error) return std::nullopt;
  std::string contents(size <= kLargestFile ? size : 0, '\0');
  std::ifstream(path, std::ios::binary).read(contents.data(), std::ssize(contents));
  std::string binary = contents.substr(contents.find('\n') + 1);
  if (!contents.starts_with(HeaderFor(binary))) {
    Log(LogLevel::kInfo, "{} is damaged or unreadable, so it is built again", path.string());
    return std::nullopt;
  }
  fs::last_write_time(path, fs::file_time_type::clock::now(), error);
  return binary;
}

std::unique_ptr<FileLock> ProgramCache::Reserve(std::string_view key) const {
  constexpr std::chrono::milliseconds kPause(20);
  constexpr std::chrono::minutes kPatience(2);
  if (folder.empty()) return nullptr;
  std::error_code ignored;
  fs::create_directories(folder, ignored);
  for (int pauses = 0; pauses < kPatience / kPause; ++pauses) {
    try {
      return std::make_unique<FileLock>(folder / NameFor(key));
    } catch (const InvalidArgument&) {
      std::this_thread::sleep_for(kPause);
    } catch (const Error&) {
      break;
    }
  }
  return nullptr;
}

void ProgramCache::Store(std::string_view key, std::string_view binary) const {
  const std::string header = HeaderFor(binary);
  const uint64_t size = header.size() + binary.size();
  if (folder.empty() || binary.empty()) return;
  if (size > std::min(limit, kLargestFile)) return KeepWithin(folder, limit);
  KeepWithin(folder, limit - size);
  try {
    os::FileDraft file(folder / NameFor(key));
    file.Write(header);
    file.Write(binary);
    file.Commit();
  } catch (const Error& error) {
    static std::atomic<bool> warned = false;
    Log(warned.exchange(true) ? LogLevel::kInfo : LogLevel::kWarning,
        "kernels will be compiled on every run, unless the spec names another `program_cache`: {}",
        error.what());
  }
}

}  // namespace cleat::internal::opencl
