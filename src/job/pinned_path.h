#pragma once

#include <filesystem>
#include <functional>
#include <string>

namespace cleat::internal::job {

// A path that keeps its meaning when a callback, or another thread, changes the working directory.
// Messages still call it as the user did.
class PinnedPath {
 public:
  PinnedPath() = default;
  explicit PinnedPath(const std::filesystem::path& given);

  bool empty() const { return name_.empty(); }
  const std::string& name() const { return name_; }
  const std::filesystem::path& absolute() const { return absolute_; }

  // For a use right now: the name, if it still leads there, and otherwise the absolute path.
  std::string Now() const;

  // Throws InvalidArgument unless a file can be saved there. Makes its folders.
  void RequireWritable() const;

  // Calls `write` with the absolute path. An Error from it gets the name in place of that.
  void Write(const std::function<void(const std::filesystem::path&)>& write) const;

 private:
  std::string name_;
  std::filesystem::path absolute_;
};

}  // namespace cleat::internal::job
