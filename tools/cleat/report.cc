// `cleat report`. Whatever touches the driver runs in a child, so that this outlives its crashes.
#include <fmt/ranges.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <fstream>
#include <future>
#include <mutex>
#include <set>
#include <sstream>
#include <thread>

#include "child.h"
#include "cleat/error.h"
#include "cleat/version.h"
#include "commands.h"
#include "output.h"
#include "progress.h"

namespace cleat::command {
namespace {

constexpr double kShareOfBenchmarks = 0.4;  // Of the time.
constexpr unsigned kMostCasesAtOnce = 8;    // Most of their time goes into compiling.
constexpr int kMostLinesOfAFailure = 40;
constexpr size_t kLongestLine = 300;

std::vector<std::string> LinesOf(const std::string& text) {
  std::vector<std::string> lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

// A path is the one thing in a driver's or cleat's words that can name a person or a machine. It
// may have spaces, so all goes from its start to the last slash of the line.
std::string WithoutFolders(const std::string& line) {
  const size_t last = line.rfind('/');
  for (size_t at = line.find('/'); at < last; at = line.find('/', at + 1)) {
    const bool starts_path =
        at == 0 || std::string_view(" \t\"'(=<I").find(line[at - 1]) != std::string_view::npos;
    if (starts_path) return line.substr(0, at) + "..." + line.substr(last);
  }
  return line;
}

std::string Verdict(const Outcome& outcome) {
  if (outcome.end == Outcome::End::kTimedOut) return "did not end in time";
  if (outcome.end == Outcome::End::kCrashed)
    return fmt::format("crashed with signal {}", outcome.status);
  return outcome.status == 0 ? "passed" : "failed";
}

std::string Excerpt(const std::string& output, int most_lines) {
  std::string excerpt;
  for (const std::string& line : LinesOf(output)) {
    if (!line.starts_with("cleat: compiling") && most_lines-- > 0)
      excerpt += WithoutFolders(line).substr(0, kLongestLine) + "\n";
  }
  return excerpt;
}

// From GoogleTest's list, in which a suite's cases are indented.
std::vector<std::string> CasesIn(const std::string& list) {
  std::vector<std::string> cases;
  std::string suite;
  for (const std::string& line : LinesOf(list)) {
    if (!line.starts_with("  ")) {
      suite = line;
    } else if (suite.starts_with("On/") && suite != "On/LargeTest.") {  // Those take 32 GiB each.
      cases.push_back(suite + line.substr(2, line.find('/') - 2));
    }
  }
  return cases;
}

class Reporter {
 public:
  Reporter(std::string device, const ReportOptions& options)
      : device_(std::move(device)), options_(options) {}

  // Returns whether everything that was run passed.
  bool Run() {
    const Outcome opened = RunCleat("The device", {"devices"});
    if (opened.end == Outcome::End::kExited && opened.status == 2)
      throw InvalidArgument("the device cannot be opened:\n" + opened.output);
    if (!opened.succeeded()) return false;
    RunBenchmarks();
    for (const std::string& line : LinesOf(opened.output)) {
      if (!line.starts_with("  ratings: ")) continue;
      std::filesystem::path path;
      std::istringstream(line.substr(line.find(':') + 1)) >> path;
      std::ostringstream ratings;
      if (!(ratings << std::ifstream(path).rdbuf())) continue;
      Add("The ratings", Excerpt(ratings.str(), INT32_MAX));
    }
    RunConformance();
    return failures_.empty();
  }

  void ShowProgress(ProgressBar& bar) {
    const std::lock_guard lock(mutex_);
    const double left = std::max(options_.seconds - SecondsSince(start_), 0.0);
    bar.Show("checking", 1 - left / options_.seconds,
             fmt::format("{} cases passed, {} failures", passed_, failures_.size()), left);
  }

  int64_t passed() const { return passed_; }
  const std::vector<std::string>& failures() const { return failures_; }

 private:
  Outcome RunStep(const std::string& name, std::vector<std::string> words) {
    words.insert(words.end(), {"--device", device_});
    Change([&] { running_.insert(name); });
    Outcome outcome = RunChild(std::move(words), options_.timeout);
    Change([&] {
      running_.erase(name);
      if (!outcome.succeeded()) failures_.push_back(name + ": " + Verdict(outcome));
    });
    return outcome;
  }

  Outcome RunCleat(const std::string& title, std::vector<std::string> words) {
    words.insert(words.begin(), ThisProgram());
    Outcome outcome = RunStep(title, std::move(words));
    Add(title, Excerpt(outcome.output, 2 * kMostLinesOfAFailure));
    return outcome;
  }

  // The first two also have the kernels rated.
  void RunBenchmarks() {
    const std::vector<std::string> matmuls = {"gemm", "--shape", "128x512x784", "2048x2048x2048"};
    for (const std::vector<std::string>& workload : {matmuls, {"mlp"}, {"cnn"}}) {
      for (const std::string precision : {"f32", "bf16"}) {
        if (SecondsSince(start_) > kShareOfBenchmarks * options_.seconds) return;
        std::vector<std::string> words = workload;
        words.insert(words.begin(), "bench");
        words.insert(words.end(), {"--precision", precision});
        RunCleat(fmt::format("Benchmark {} in {}", workload[0], precision), words);
      }
    }
  }

  // The small cases come first, since between them they reach every portable kernel.
  std::vector<std::string> ListCases() {
    std::vector<std::string> cases =
        CasesIn(RunStep("Listing the small cases",
                        {conformance_, "--gtest_list_tests", "--label", "other_drivers"})
                    .output);
    for (const std::string& name :
         CasesIn(RunStep("Listing the cases", {conformance_, "--gtest_list_tests"}).output)) {
      if (std::ranges::count(cases, name) == 0) cases.push_back(name);
    }
    return cases;
  }

  void RunConformance() {
    if (!std::filesystem::exists(conformance_)) {
      PrintMessage("cleat-conformance is not installed beside cleat, so no results are checked");
      return Add("Conformance", "cleat-conformance is not installed.\n");
    }
    const std::vector<std::string> cases = ListCases();
    std::atomic<size_t> next = 0;
    const auto work = [&] {
      for (size_t i = 0; SecondsSince(start_) < options_.seconds && (i = next++) < cases.size();)
        RunCase(cases[i]);
    };
    std::vector<std::future<void>> workers(
        std::clamp(std::thread::hardware_concurrency(), 1U, kMostCasesAtOnce));
    for (std::future<void>& worker : workers) worker = std::async(std::launch::async, work);
    for (std::future<void>& worker : workers) worker.get();
    if (next >= cases.size()) return;
    Add("Cases for which there was no time",
        fmt::format("{}\n", fmt::join(cases.begin() + static_cast<ptrdiff_t>(next.load()),
                                      cases.end(), "\n")));
  }

  void RunCase(const std::string& name) {
    const Outcome outcome =
        RunStep(name, {conformance_, "--gtest_brief=1", "--gtest_filter=" + name + "/*"});
    if (!outcome.succeeded()) return Add(name, Excerpt(outcome.output, kMostLinesOfAFailure));
    Change(
        [&] { ++(outcome.output.find("[  SKIPPED ]") == std::string::npos ? passed_ : skipped_); });
  }

  void Add(const std::string& title, const std::string& text) {
    Change([&] { sections_ += fmt::format("\n== {} ==\n{}", title, text); });
  }

  // Each change is saved, since a driver can stop the whole machine.
  void Change(const std::function<void()>& change) {
    const std::lock_guard lock(mutex_);
    change();
    Save();
  }

  void Save() const {
    std::ofstream file(options_.output);
    file << fmt::format(
        "A report by cleat {}\n{} conformance cases passed, and {} did not apply.\n",
        CLEAT_VERSION_STRING, passed_, skipped_);
    for (const std::string& failure : failures_) file << failure << "\n";
    for (const std::string& name : running_)
      file << name << ": was running when this was written\n";
    if (!(file << sections_).flush()) throw Error("cannot write " + options_.output);
  }

  const std::string device_;
  const ReportOptions& options_;
  const std::string conformance_ = ThisProgram().replace_filename("cleat-conformance");
  const Clock::time_point start_ = Clock::now();

  std::mutex mutex_;
  int64_t passed_ = 0;
  int64_t skipped_ = 0;
  std::vector<std::string> failures_;
  std::set<std::string> running_;
  std::string sections_;
};

}  // namespace

void Report(const CommonOptions& common, const ReportOptions& options) {
  // Not `auto`, which would pass over a GPU that does not work.
  const char* usual = std::getenv("CLEAT_DEVICE");
  Reporter reporter(!common.device.empty()               ? common.device
                    : usual != nullptr && *usual != '\0' ? usual
                                                         : "gpu",
                    options);
  std::future<bool> work = std::async(std::launch::async, [&] { return reporter.Run(); });
  ProgressBar bar;
  while (work.wait_for(std::chrono::duration<double>(bar.interval())) != std::future_status::ready)
    reporter.ShowProgress(bar);
  const bool has_passed = work.get();
  if (common.json) {
    PrintJson({{"file", options.output},
               {"passed", reporter.passed()},
               {"failures", reporter.failures()}});
  } else {
    for (const std::string& failure : reporter.failures()) PrintLine(failure);
    PrintLine(fmt::format("{} cases passed. Please read {}, and attach it to an issue.",
                          reporter.passed(), options.output));
  }
  if (!has_passed) throw Error("something failed, and the report says what");
}

}  // namespace cleat::command
