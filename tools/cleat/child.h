// Runs another program, which may crash or hang.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace cleat::command {

struct Outcome {
  enum class End { kExited, kCrashed, kTimedOut };

  bool succeeded() const { return end == End::kExited && status == 0; }

  End end;
  int status;          // The exit status, or the signal that ended it.
  std::string output;  // The start of its standard output and error, together.
};

// `words[0]` is the program's path. It is killed after `seconds`. Throws Error if it cannot start.
Outcome RunChild(std::vector<std::string> words, double seconds);

std::filesystem::path ThisProgram();

}  // namespace cleat::command
