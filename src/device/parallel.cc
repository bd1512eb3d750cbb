#include "device/parallel.h"

#include <omp.h>

#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "base/fork.h"
#include "base/os.h"

namespace cleat::internal {
namespace {

// Longer than most gaps between the ops of a step, and far shorter than a scheduler's time slice.
constexpr std::chrono::microseconds kSpinTime(200);

// Where threads wait for a condition on atomics.
class Signal {
 public:
  template <typename Condition>
  void Await(const Condition& holds) {
    const auto drowsy = std::chrono::steady_clock::now() + kSpinTime;
    while (!holds()) {
      if (std::chrono::steady_clock::now() < drowsy) {
        os::RelaxCore();
        continue;
      }
      std::unique_lock lock(mutex_);
      ++sleepers_;
      changed_.wait(lock, holds);
      --sleepers_;
      return;
    }
  }

  // Call after making the condition hold.
  void Notify() {
    if (sleepers_ == 0) return;
    std::unique_lock(mutex_).unlock();
    changed_.notify_all();
  }

 private:
  std::atomic<int> sleepers_ = 0;
  std::mutex mutex_;
  std::condition_variable changed_;
};

// With OMP_PROC_BIND, OpenMP ties the main thread to one core, and its helpers would inherit that.
void SpreadOverOpenMpsPlaces() {
  std::vector<int> cores;
  for (int place = 0; place < omp_get_num_places(); ++place) {
    const size_t known = cores.size();
    cores.resize(known + omp_get_place_num_procs(place));
    omp_get_place_proc_ids(place, cores.data() + known);
  }
  if (!cores.empty()) os::RunOnCores(cores);
}

thread_local bool works_alone = false;  // In a part, or on a thread that is ending.

class Team : public std::enable_shared_from_this<Team> {
 public:
  void Run(int parts, const std::function<void(int)>& body) {
    Hire(parts - 1);
    body_ = &body;
    errors_.assign(parts, nullptr);
    unfinished_ = parts_ = parts;
    for (int part = 0; part < parts; ++part) slots_[part].is_open = true;
    ++round_;
    started_.Notify();
    works_alone = true;
    TakeParts(0);
    works_alone = false;
    finished_.Await([&] { return unfinished_ == 0; });
    for (std::exception_ptr& error : errors_) {
      if (error) std::rethrow_exception(std::exchange(error, nullptr));
    }
  }

  void Dismiss() {
    is_dismissed_ = true;
    started_.Notify();
  }

  // A forked child has the team's memory, but not its threads.
  bool lost_its_threads() const { return fork_.was_forked(); }

 private:
  void Hire(int helpers) try {
    for (; helpers_ < helpers; ++helpers_) {
      std::thread([self = shared_from_this(), own = helpers_ + 1] { self->Help(own); }).detach();
    }
  } catch (const std::system_error&) {
    // Those that there are do all the parts.
  }

  void Help(int own) {
    works_alone = true;
    SpreadOverOpenMpsPlaces();
    for (uint64_t seen = 0; !is_dismissed_;) {
      started_.Await([&] { return is_dismissed_ || (round_ != seen && own < parts_); });
      seen = round_;
      TakeParts(own);
    }
  }

  // Its own part comes first, since that data is likely to be in its cache from the last op.
  void TakeParts(int own) {
    const int parts = parts_;
    for (int i = 0; i < parts; ++i) {
      const int part = (own + i) % parts;
      if (!slots_[part].is_open || !slots_[part].is_open.exchange(false)) continue;
      try {
        (*body_)(part);
      } catch (...) {
        errors_[part] = std::current_exception();
      }
      if (--unfinished_ == 0) finished_.Notify();
    }
  }

  struct alignas(64) Slot {
    std::atomic<bool> is_open = false;
  };

  const ForkWatch fork_;
  int helpers_ = 0;
  // These two are only for a thread that holds a part.
  const std::function<void(int)>* body_ = nullptr;
  std::vector<std::exception_ptr> errors_;
  std::atomic<int> parts_ = 0;
  std::atomic<int> unfinished_ = 0;
  std::atomic<uint64_t> round_ = 0;
  std::atomic<bool> is_dismissed_ = false;
  Signal started_;
  Signal finished_;
  std::array<Slot, kMostThreads> slots_;
};

struct OwnTeam {
  ~OwnTeam() {
    works_alone = true;
    if (!team->lost_its_threads()) team->Dismiss();
  }

  std::shared_ptr<Team> team = std::make_shared<Team>();
};

// OpenMP's variables are lists, with a number for each level of nesting.
int CountFrom(const char* variable, int otherwise) {
  const long count = std::strtol(os::Environment(variable).c_str(), nullptr, 10);
  return count > 0 ? static_cast<int>(std::min<long>(count, kMostThreads)) : otherwise;
}

}  // namespace

int DefaultThreads(int sharers) {
  return std::min(CountFrom("OMP_NUM_THREADS", std::max(os::UsableCores() / sharers, 1)),
                  CountFrom("OMP_THREAD_LIMIT", kMostThreads));
}

void RunParts(int parts, const std::function<void(int)>& body) {
  if (works_alone) {
    for (int part = 0; part < parts; ++part) body(part);
    return;
  }
  thread_local OwnTeam own;
  // The old one is never destroyed, since its lost helpers still hold it.
  if (own.team->lost_its_threads()) own.team = std::make_shared<Team>();
  own.team->Run(parts, body);
}

SingleThreadScope::SingleThreadScope() : previous_(omp_get_max_threads()) {
  omp_set_num_threads(1);
}

SingleThreadScope::~SingleThreadScope() { omp_set_num_threads(previous_); }

}  // namespace cleat::internal
