#include "base/os.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <thread>
#include <utility>

#include "base/cgroup.h"
#include "base/file_lock.h"
#include "base/text.h"

namespace cleat::internal::os {
namespace {

std::atomic<void (*)()> exit_hook = nullptr;

struct ExitWatch {
  ~ExitWatch() {
    if (void (*hook)() = exit_hook) hook();
  }
};

// exit destroys the calling thread's thread_local objects first.
[[maybe_unused]] const bool kWatchesExit = [] {
  if (gettid() != getpid()) return false;
  [[maybe_unused]] thread_local const ExitWatch kWatch;
  return true;
}();

}  // namespace

void AtStartOfExit(void (*hook)()) { exit_hook = hook; }

std::vector<int> UsableCoreNumbers() {
  cpu_set_t mask;
  const bool has_mask = sched_getaffinity(0, sizeof mask, &mask) == 0;
  const int all = has_mask ? CPU_SETSIZE : static_cast<int>(std::thread::hardware_concurrency());
  std::vector<int> cores;
  for (int core = 0; core < all; ++core) {
    if (!has_mask || CPU_ISSET(core, &mask)) cores.push_back(core);
  }
  return cores;
}

int UsableCores() {
  static const uint64_t kQuota = CgroupLimits::OfThisProcess().cores;
  return static_cast<int>(std::clamp<uint64_t>(UsableCoreNumbers().size(), 1, kQuota));
}

void AtExit(void (*hook)(int status)) {
  on_exit([](int status, void* given) { reinterpret_cast<void (*)(int)>(given)(status); },
          reinterpret_cast<void*>(hook));
}

uint64_t UsableMemory() {
  static const uint64_t kLimit = CgroupLimits::OfThisProcess().memory_bytes;
  return std::min(static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE), kLimit);
}

std::string ProcessorName() {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with("model name")) return std::string(Trim(line.substr(line.find(':') + 1)));
  }
  return "CPU";
}

int ProcessId() { return getpid(); }

int ForkCount() {
  static std::atomic<int> forks = 0;
  [[maybe_unused]] static const int kRegistered = pthread_atfork(nullptr, nullptr, [] { ++forks; });
  return forks;
}

void AroundFork(void (*before)(), void (*after)()) { pthread_atfork(before, after, after); }

void RunOnCores(const std::vector<int>& cores) {
  cpu_set_t mask;
  CPU_ZERO(&mask);
  for (const int core : cores) CPU_SET(core, &mask);
  sched_setaffinity(0, sizeof mask, &mask);
}

void RelaxCore() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

bool HasSymbol(const char* name) { return dlsym(RTLD_DEFAULT, name) != nullptr; }

void* LoadSymbol(const char* library, const char* name, std::string& why) {
  // MPI's own plug-ins count on seeing its symbols.
  void* handle = dlopen(library, RTLD_NOW | RTLD_GLOBAL);
  void* symbol = handle != nullptr ? dlsym(handle, name) : nullptr;
  if (symbol == nullptr) why = dlerror();
  return symbol;
}

std::string Environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

static std::string UserFolder(const char* variable, const char* in_home) {
  if (std::string folder = Environment(variable); !folder.empty()) return folder;
  const std::string home = Environment("HOME");
  return home.empty() ? home : home + in_home;
}

std::string CacheHome() { return UserFolder("XDG_CACHE_HOME", "/.cache"); }
std::string DataHome() { return UserFolder("XDG_DATA_HOME", "/.local/share"); }

FileDraft::FileDraft(const std::filesystem::path& path)
    : name_(path.string()), target_(FollowLinks(path)) {
  namespace fs = std::filesystem;
  static std::atomic<int> drafts = 0;
  std::error_code error;
  const fs::file_status earlier = fs::status(path, error);
  if (earlier.type() == fs::file_type::not_found) error.clear();
  if (fs::exists(earlier)) {
    Require<Error>(fs::is_regular_file(earlier), "cannot write {}: it is not a regular file",
                   name_);
    Check(access(name_.c_str(), W_OK) == 0);  // Renaming would get round its being read-only.
  } else if (!error && target_.has_parent_path()) {
    fs::create_directories(target_.parent_path(), error);
    // Only now that its folder is there can the name itself be found too long.
    if (!error && fs::status(target_, error).type() == fs::file_type::not_found) error.clear();
  }
  Require<Error>(!error, "cannot write {}: {}", name_, error.message());
  const fs::path folder = target_.has_parent_path() ? target_.parent_path() : ".";
  // Cut, so that a name of the greatest length has room for the rest.
  draft_ = folder / fmt::format("{}.{}-{}.tmp", target_.filename().string().substr(0, 200),
                                ProcessId(), drafts++);
  // Where it can, the draft has no name until it is whole, so that a kill leaves nothing behind.
  const int nameless = access("/proc/self/fd", X_OK) == 0
                           ? open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666)
                           : -1;
  has_name_ = nameless < 0;
  file_ = has_name_ ? std::fopen(draft_.c_str(), "wb") : fdopen(nameless, "wb");
  Check(file_ != nullptr);
  if (fs::exists(earlier)) fchmod(fileno(file_), static_cast<mode_t>(earlier.permissions()));
}

FileDraft::~FileDraft() {
  if (file_ != nullptr) std::fclose(file_);
  if (!draft_.empty()) std::remove(draft_.c_str());
}

void FileDraft::Check(bool ok) const {
  if (!ok) Fail<Error>("cannot write {}: {}", name_, std::generic_category().message(errno));
}

void FileDraft::Write(std::string_view bytes) {
  Check(std::fwrite(bytes.data(), 1, bytes.size(), file_) == bytes.size());
}

void FileDraft::Commit(bool durably) {
  Check(std::fflush(file_) == 0 && (!durably || fsync(fileno(file_)) == 0));
  if (!has_name_) {
    std::remove(draft_.c_str());
    Check(linkat(AT_FDCWD, fmt::format("/proc/self/fd/{}", fileno(file_)).c_str(), AT_FDCWD,
                 draft_.c_str(), AT_SYMLINK_FOLLOW) == 0);
  }
  Check(std::fclose(std::exchange(file_, nullptr)) == 0);
  Check(std::rename(draft_.c_str(), target_.c_str()) == 0);
  draft_.clear();
}

void* AllocateAligned(size_t size) {
  constexpr size_t kCacheLine = 64;
  constexpr size_t kHugePage = 2 << 20;
  void* data = nullptr;
  if (posix_memalign(&data, size >= kHugePage ? kHugePage : kCacheLine, size) != 0) return nullptr;
  // Tensors are walked whole, and with small pages the address translations hold that up.
  if (size >= kHugePage) madvise(data, size / kHugePage * kHugePage, MADV_HUGEPAGE);
  return data;
}

}  // namespace cleat::internal::os
