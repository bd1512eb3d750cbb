#include "base/file_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "base/require.h"

namespace cleat::internal {
namespace {

namespace fs = std::filesystem;

fs::path MarkerOf(const fs::path& path) {
  fs::path target = FollowLinks(path);
  return target.replace_filename(fmt::format(".{}.lock", target.filename().string()));
}

bool IsStillAt(int descriptor, const fs::path& path) {
  struct stat held = {};
  struct stat named = {};
  return fstat(descriptor, &held) == 0 && stat(path.c_str(), &named) == 0 &&
         held.st_dev == named.st_dev && held.st_ino == named.st_ino;
}

}  // namespace

fs::path FollowLinks(fs::path path) {
  constexpr int kMostLinks = 40;  // Linux's own limit.
  std::error_code ignored;
  for (int links = 0; fs::is_symlink(path, ignored); ++links) {
    Require(links < kMostLinks, "{}: its symbolic links go round in a circle", path.string());
    path = path.parent_path() / fs::read_symlink(path);
  }
  return path;
}

FileLock::FileLock(const fs::path& path, IfHeld if_held) : marker_(fs::absolute(MarkerOf(path))) {
  const int how = if_held == IfHeld::kWait ? LOCK_EX : LOCK_EX | LOCK_NB;
  while (true) {
    descriptor_ = open(marker_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    const int cause = descriptor_ >= 0 && flock(descriptor_, how) == 0 ? 0 : errno;
    // The last holder may have removed the marker between those two calls.
    if (cause == 0 && IsStillAt(descriptor_, marker_)) return;
    if (descriptor_ >= 0) close(descriptor_);
    Require(cause != EWOULDBLOCK, "{} is in use by another run; stop that, or choose another file",
            path.string());
    Require<Error>(cause == 0 || cause == EINTR, "cannot lock {}: {}", marker_.string(),
                   std::generic_category().message(cause));
  }
}

FileLock::~FileLock() {
  if (IsStillAt(descriptor_, marker_)) unlink(marker_.c_str());
  flock(descriptor_, LOCK_UN);  // Closing is not enough, if a forked child has the descriptor too.
  close(descriptor_);
}

void FileLock::RequireFree(const fs::path& path) {
  std::error_code ignored;
  if (fs::exists(MarkerOf(path), ignored)) FileLock{path};
}

}  // namespace cleat::internal
