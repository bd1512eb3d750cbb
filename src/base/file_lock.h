#pragma once

#include <filesystem>

namespace cleat::internal {

// Where a symbolic link leads, even if nothing is there yet. Any other path stays as it is.
std::filesystem::path FollowLinks(std::filesystem::path path);

// Keeps other processes from locking a path, however they spell it, until this goes or the process
// ends. Saving replaces the file itself, so the lock is on an empty one beside it, ".NAME.lock".
// Only a killed process leaves that behind, and the next to lock the path clears it away.
class FileLock {
 public:
  enum class IfHeld { kThrow, kWait };

  // What it throws is InvalidArgument if another has the lock, and Error if there is none to be
  // had.
  explicit FileLock(const std::filesystem::path& path, IfHeld if_held = IfHeld::kThrow);
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock();

  // Throws as the constructor does, but makes no file.
  static void RequireFree(const std::filesystem::path& path);

 private:
  std::filesystem::path marker_;
  int descriptor_ = -1;
};

}  // namespace cleat::internal
