// Every call to the operating system that standard C++ does not cover.
#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace cleat::internal::os {

// The cores that this process may run on, which can be fewer than the machine has.
std::vector<int> UsableCoreNumbers();
// These two are within the limits of the process's cgroups, which a container sets.
int UsableCores();
uint64_t UsableMemory();
std::string ProcessorName();
int ProcessId();

// Changes in the child at each fork. Much cheaper than asking for the process id.
int ForkCount();

// Has `before` called ahead of each fork, and `after` in both processes.
void AroundFork(void (*before)(), void (*after)());

// Lets the calling thread run on just these.
void RunOnCores(const std::vector<int>& cores);

// For each turn of a spin-wait: leaves the core to its other hardware thread.
void RelaxCore();

// Sets the one function that is called when the main thread exits, ahead of every static destructor
// and atexit handler.
void AtStartOfExit(void (*hook)());

// Like atexit, for a function that wants the exit status.
void AtExit(void (*hook)(int status));

// Whether the program, or a library that it is linked with, has this function.
bool HasSymbol(const char* name);

// From a library that lies beside cleat's own. If that fails, it gives null and sets `why`.
void* LoadSymbol(const char* library, const char* name, std::string& why);

// Empty if the variable is unset.
std::string Environment(const char* name);

// Where this user's caches and data go; empty if there is no such place.
std::string CacheHome();
std::string DataHome();

// Writes a file, and its folders, so that readers see all of the old contents or all of the new.
// Each call throws Error, naming the cause.
class FileDraft {
 public:
  explicit FileDraft(const std::filesystem::path& path);
  FileDraft(const FileDraft&) = delete;
  FileDraft& operator=(const FileDraft&) = delete;
  ~FileDraft();  // Discards it, unless it was committed.

  void Write(std::string_view bytes);
  void Commit(bool durably = false);  // If `durably`, a power cut cannot leave a part of it.

 private:
  void Check(bool ok) const;

  std::string name_;
  std::filesystem::path target_;  // Where the path leads, if it is a link.
  std::string draft_;
  bool has_name_ = false;
  std::FILE* file_ = nullptr;
};

// Aligned for any vector load, and freed by std::free. Null if there is no memory.
void* AllocateAligned(size_t size);

}  // namespace cleat::internal::os
