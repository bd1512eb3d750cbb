#include "job/pinned_path.h"

#include <typeinfo>

#include "base/os.h"
#include "base/require.h"

namespace cleat::internal::job {

namespace fs = std::filesystem;

PinnedPath::PinnedPath(const fs::path& given) : name_(given) {
  if (empty()) return;
  std::error_code error;
  absolute_ = fs::absolute(given, error);
  Require(!error, "{}: cannot find the working directory: {}", name_, error.message());
}

std::string PinnedPath::Now() const {
  std::error_code ignored;
  return fs::absolute(name_, ignored) == absolute_ ? name_ : absolute_.string();
}

void PinnedPath::RequireWritable() const {
  const fs::path last = absolute_.filename();
  Require(!last.empty() && last != "." && last != "..", "cannot write {}: it names a folder",
          name_);
  try {
    Write([](const fs::path& path) { os::FileDraft{path}; });
  } catch (const Error& error) {
    throw InvalidArgument(error.what());
  }
}

void PinnedPath::Write(const std::function<void(const fs::path&)>& write) const {
  try {
    write(absolute_);
  } catch (const Error& error) {
    std::string message = error.what();
    const size_t start = message.find(absolute_.native());
    if (start == std::string::npos || typeid(error) != typeid(Error)) throw;
    throw Error(message.replace(start, absolute_.native().size(), name_));
  }
}

}  // namespace cleat::internal::job
