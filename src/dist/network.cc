#include "dist/network.h"

#include <algorithm>
#include <array>
#include <thread>

#include "base/os.h"
#include "device/lane.h"

namespace cleat::internal::dist {
namespace {

// By the launcher's word.
int LaunchedRanks() {
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    if (const int count = std::atoi(os::Environment(name).c_str()); count > 0) return count;
  }
  return 1;
}

}  // namespace

Network& Network::Get() {
  static Network& network = *new Network;
  return network;
}

Network::Network() {
  std::string cause =
      "MPI does not join them. Use the mpirun of the MPI that cleat was built with, or srun "
      "--mpi=pmix";
  const bool was_launched =
      std::ranges::any_of(std::array{"OMPI_COMM_WORLD_SIZE", "PMIX_RANK", "PMI_RANK"},
                          [](const char* name) { return !os::Environment(name).empty(); });
  // Alone, MPI would take a third of a second to start a daemon that nobody needs.
  if (was_launched || os::HasSymbol("MPI_Initialized")) {
    std::string why;
    if (void* start = os::LoadSymbol(CLEAT_MPI_MODULE, "cleat_start_mpi", why)) {
      transport_.reset(reinterpret_cast<decltype(&cleat_start_mpi)>(start)(was_launched));
    } else {
      cause = "this cleat was built without MPI, or cannot load it: " + why;
    }
  }
  if (transport_) placement_ = transport_->placement();
  Require<Unsupported>(placement_.size > 1 || LaunchedRanks() == 1,
                       "{} processes were started, but {}", LaunchedRanks(), cause);
  if (!transport_) return;
  std::thread([this] { Serve(); }).detach();
  os::AtExit([](int status) { Get().OnExit(status); });
}

std::future<void> Network::Start(Errand errand) {
  Require<Unsupported>(!fork_.was_forked(), "A forked child is not one of the ranks");
  const std::lock_guard lock(mutex_);
  changed_.notify_one();
  return errands_.emplace_back(std::move(errand)).get_future();
}

void Network::Await(std::future<void> end) {
  ++transport_->waiters;
  end.wait();
  --transport_->waiters;
  end.get();
}

void Network::Serve() {
  while (true) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return !errands_.empty(); });
    std::packaged_task<void(Transport&)> errand = std::move(errands_.front());
    errands_.pop_front();
    lock.unlock();
    errand(*transport_);
  }
}

void Network::Begin(const std::string& intent, const std::function<void()>& prepare) {
  Require<DeviceFailure>(unfinished_.empty(),
                         "Rank {} failed in the middle of {}, where the others wait for it, so it "
                         "can only exit",
                         placement_.rank, unfinished_);
  unfinished_ = intent;
  prepare();
  try {
    transport_->Agree(intent);
  } catch (const InvalidArgument&) {
    End();  // Every rank has heard of it.
    throw;
  }
}

void Network::RunInTurn(Errand errand) {
  for (const Ticket& ticket : Conflicts(turn_->memory(), Access::kWrite)) {
    // Work for a queue has been issued by the time that it is submitted.
    if (static_cast<Lane&>(*ticket.timeline).queue() == nullptr)
      ticket.timeline->WaitQuietly(ticket.serial);
  }
  Await(Start(std::move(errand)));
}

void Network::Meet(const std::string& intent) {
  RunInTurn([&](Transport& /*transport*/) {
    Begin(intent);
    End();
  });
}

// MPI_Finalize would wait for ever for a rank that is in a collective.
void Network::Leave() {
  if (!transport_ || !transport_->is_ours()) return;
  Meet("its end");
  transport_->Finalize();
}

void Network::OnExit(int status) noexcept {
  if (fork_.was_forked() || !transport_->is_ours()) return;
  try {
    if (status == 0 || placement_.size == 1) return Leave();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "cleat: %s\n", error.what());
  }
  std::fflush(nullptr);
  transport_->Abort(status != 0 ? status : 1);
}

}  // namespace cleat::internal::dist
