#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "base/require.h"

namespace cleat::internal {

// A wrong value in a spec or job. Whoever read the message from a file turns `path`, such as
// "layers[2].linear.outputs", into a line number.
class FieldError : public InvalidArgument {
 public:
  FieldError(std::string field_path, std::string field_cause)
      : InvalidArgument(field_path.empty() ? field_cause : field_path + ": " + field_cause),
        path(std::move(field_path)),
        cause(std::move(field_cause)) {}

  std::string path;
  std::string cause;
};

template <typename... Args>
void RequireField(bool ok, std::string_view path, fmt::format_string<Args...> format,
                  Args&&... args) {
  if (!ok) throw FieldError(std::string(path), fmt::format(format, std::forward<Args>(args)...));
}

// Refuses a file that a later release wrote. A `version` of 0 is an absent one.
inline void RequireKnownVersion(std::string_view path, unsigned version, unsigned newest) {
  RequireField(version <= newest, path,
               "this release reads versions up to {}, got {}; upgrade cleat", newest, version);
}

}  // namespace cleat::internal
