#pragma once

#include <fmt/format.h>

#include <initializer_list>
#include <string>
#include <string_view>

namespace cleat::internal::opencl {

// The text of a file under cl/, such as "nvidia/hopper.cl". The build generates this function.
std::string_view EmbeddedFile(std::string_view name);

struct ProgramSource {
  template <typename T>
  void Define(std::string_view macro, const T& value) {
    static_assert(!std::is_floating_point_v<T>, "pass such numbers as arguments");
    using Printed = std::conditional_t<std::is_same_v<T, bool>, int, const T&>;
    text += fmt::format("#define {} {}\n", macro, static_cast<Printed>(value));
  }

  // With #line, so that the compiler's log names our files.
  void Include(std::initializer_list<std::string_view> files) {
    for (const std::string_view file : files) {
      text += fmt::format("#line 1 \"{}\"\n{}", file, EmbeddedFile(file));
    }
  }

  std::string name;  // For messages.
  std::string text = {};
  std::string options = "-cl-std=CL1.2 -w";  // Some drivers print a count of warnings.
  // A user's program may include files, so a build that has failed may succeed later.
  bool is_users = false;
  // Edits the driver's binary, which is then built again: for what OpenCL C cannot say.
  std::string (*rewrite_binary)(std::string) = nullptr;
};

}  // namespace cleat::internal::opencl
