// A library of its own, so that cleat loads and runs where there is no MPI.
#include <mpi.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <thread>

#include "base/require.h"
#include "dist/transport.h"

namespace cleat::internal::dist {
namespace {

using std::chrono::steady_clock;

void Check(int status, std::string_view call) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  Fail<DeviceFailure>("{} failed: {}", call, text.data());
}

// Only sums care what the bits mean, and those are not of halves.
MPI_Datatype TypeOf(DType dtype) {
  if (dtype == DType::kF64) return MPI_DOUBLE;
  if (dtype == DType::kF32) return MPI_FLOAT;
  if (SizeOf(dtype) >= 4) return SizeOf(dtype) == 8 ? MPI_INT64_T : MPI_INT32_T;
  return SizeOf(dtype) == 2 ? MPI_UINT16_T : MPI_UINT8_T;
}

// FNV-1a. Machines may differ in their std::hash.
uint64_t DigestOf(std::string_view text) {
  uint64_t digest = 0xcbf29ce484222325;
  for (const unsigned char byte : text) digest = (digest ^ byte) * 0x100000001b3;
  return digest;
}

class Mpi final : public Transport {
 public:
  explicit Mpi(bool is_ours) : is_ours_(is_ours) {
    int level = 0;
    Check(is_ours ? MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level)
                  : MPI_Query_thread(&level),
          "MPI_Init_thread");
    Require<Unsupported>(level >= MPI_THREAD_SERIALIZED,
                         "cleat calls MPI from a thread of its own, so MPI must be started with "
                         "MPI_THREAD_SERIALIZED or MPI_THREAD_MULTIPLE");
    Check(MPI_Comm_dup(MPI_COMM_WORLD, &all_), "MPI_Comm_dup");
    MPI_Comm_set_errhandler(all_, MPI_ERRORS_RETURN);
    MPI_Comm_rank(all_, &placement_.rank);
    MPI_Comm_size(all_, &placement_.size);
    MPI_Comm local = MPI_COMM_NULL;
    Check(MPI_Comm_split_type(all_, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &local),
          "MPI_Comm_split_type");
    MPI_Comm_rank(local, &placement_.local_rank);
    Check(MPI_Allreduce(&placement_.rank, &placement_.machine, 1, MPI_INT, MPI_MIN, local),
          "MPI_Allreduce");
    MPI_Comm_free(&local);
  }

  Placement placement() const override { return placement_; }

  void Agree(const std::string& intent) override {
    // A bit that is set in both has differed between two ranks.
    std::array bits = {DigestOf(intent), ~DigestOf(intent)};
    // Another rank may be busy for minutes, as with a checkpoint.
    const auto drowsy = steady_clock::now() + std::chrono::milliseconds(50);
    Complete("MPI_Iallreduce", drowsy, MPI_Iallreduce, MPI_IN_PLACE, bits.data(), 2, MPI_UINT64_T,
             MPI_BOR);
    if ((bits[0] & bits[1]) != 0) ReportDisagreement(intent);
  }

  void Sum(std::byte* data, int count, DType dtype) override {
    Check(MPI_Allreduce(MPI_IN_PLACE, data, count, TypeOf(dtype), MPI_SUM, all_), "MPI_Allreduce");
  }

  void Broadcast(std::byte* data, int count, DType dtype, int root) override {
    Check(MPI_Bcast(data, count, TypeOf(dtype), root, all_), "MPI_Bcast");
  }

  void AllGather(std::byte* data, const Parts& parts, DType dtype) override {
    Complete("MPI_Iallgatherv", kNever, MPI_Iallgatherv, MPI_IN_PLACE, 0, TypeOf(dtype), data,
             parts.counts.data(), parts.begins.data(), TypeOf(dtype));
  }

  void AllToAll(const std::byte* from, const Parts& sent, std::byte* to, const Parts& received,
                DType dtype) override {
    std::byte nowhere{};  // MPI refuses null, even for no elements.
    Complete("MPI_Ialltoallv", kNever, MPI_Ialltoallv, from, sent.counts.data(), sent.begins.data(),
             TypeOf(dtype), to != nullptr ? to : &nowhere, received.counts.data(),
             received.begins.data(), TypeOf(dtype));
  }

  bool is_ours() const override {
    int has_ended = 0;
    MPI_Finalized(&has_ended);
    return is_ours_ && has_ended == 0;
  }

  void Finalize() override { MPI_Finalize(); }
  void Abort(int status) override { MPI_Abort(MPI_COMM_WORLD, status); }

 private:
  static constexpr auto kNever = steady_clock::time_point::max();

  // MPI's own wait would spin, on a core that the rest of the backward pass may need.
  void Complete(std::string_view name, steady_clock::time_point drowsy, auto start,
                auto... arguments) {
    MPI_Request request = MPI_REQUEST_NULL;
    Check(start(arguments..., all_, &request), name);
    while (true) {
      int is_done = 0;
      Check(MPI_Test(&request, &is_done, MPI_STATUS_IGNORE), name);
      if (is_done != 0) return;
      waiters > 0 && steady_clock::now() < drowsy
          ? std::this_thread::yield()
          : std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
  }

  [[noreturn]] void ReportDisagreement(const std::string& intent) {
    constexpr int kLongest = 256;
    std::vector<std::array<char, kLongest>> all(placement_.size);
    intent.copy(all[placement_.rank].data(), kLongest - 1);
    Check(MPI_Allgather(MPI_IN_PLACE, 0, MPI_CHAR, all.data(), kLongest, MPI_CHAR, all_),
          "MPI_Allgather");
    const auto other = std::min(
        std::ranges::find_if(all, [&](const auto& each) { return each != all[0]; }), all.end() - 1);
    Fail("The ranks are out of step: rank 0 is at {}, and rank {} at {}", all[0].data(),
         other - all.begin(), other->data());
  }

  const bool is_ours_;
  MPI_Comm all_ = MPI_COMM_NULL;
  Placement placement_;
};

}  // namespace

extern "C" Transport* cleat_start_mpi(bool was_launched) {
  int has_started = 0;
  MPI_Initialized(&has_started);
  return has_started != 0 || was_launched ? new Mpi(has_started == 0) : nullptr;
}

}  // namespace cleat::internal::dist
