#include "child.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <system_error>
#include <thread>

#include "cleat/error.h"
#include "progress.h"

namespace cleat::command {
namespace {

constexpr size_t kMostOutputBytes = 1 << 20;
constexpr int kPauseMilliseconds = 20;

// Gives the child's id, and the end of a pipe that has its output.
std::pair<pid_t, int> Start(std::vector<std::string>& words) {
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  std::array ends = {-1, -1};
  pid_t child = 0;
  int failure = pipe2(ends.data(), O_CLOEXEC) == 0 ? 0 : errno;
  if (failure == 0) {
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    for (const int stream : {STDOUT_FILENO, STDERR_FILENO})
      posix_spawn_file_actions_adddup2(&actions, ends[1], stream);
    failure = posix_spawn(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
  }
  if (failure == 0) return {child, ends[0]};
  close(ends[0]);
  throw Error(fmt::format("cannot run {}: {}", words[0], std::generic_category().message(failure)));
}

// Returns whether there was any, within a pause.
bool ReadMore(int pipe, std::string& output) {
  std::array<char, 4096> bytes{};
  pollfd wanted{pipe, POLLIN, 0};
  if (poll(&wanted, 1, kPauseMilliseconds) <= 0) return false;
  const ssize_t count = read(pipe, bytes.data(), bytes.size());
  if (count <= 0) std::this_thread::sleep_for(std::chrono::milliseconds(kPauseMilliseconds));
  if (count > 0 && output.size() < kMostOutputBytes) output.append(bytes.data(), count);
  return count > 0;
}

}  // namespace

Outcome RunChild(std::vector<std::string> words, double seconds) {
  const auto [child, pipe] = Start(words);
  const Clock::time_point start = Clock::now();
  Outcome outcome{Outcome::End::kTimedOut, 0, ""};
  int status = 0;
  bool has_ended = false;
  while (SecondsSince(start) < seconds) {
    if (ReadMore(pipe, outcome.output)) continue;
    if (has_ended) break;
    has_ended = waitpid(child, &status, WNOHANG) == child;
  }
  close(pipe);
  // One that is stuck in a driver may never end, so it is not waited for.
  if (!has_ended) return kill(child, SIGKILL), outcome;
  outcome.end = WIFEXITED(status) ? Outcome::End::kExited : Outcome::End::kCrashed;
  outcome.status = WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status);
  return outcome;
}

std::filesystem::path ThisProgram() { return std::filesystem::read_symlink("/proc/self/exe"); }

}  // namespace cleat::command
