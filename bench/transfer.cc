// Copies of 256 MiB of f32, in rows of 4 KiB.
#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <random>

#include "cleat/cleat.h"
#include "harness.h"

namespace cleat::bench {
namespace {

constexpr int64_t kRows = 65536;
constexpr int64_t kColumns = 1024;
constexpr double kTransferBytes = kRows * kColumns * sizeof(float);

// Filled, so that its pages exist.
Tensor MatrixIn(const std::shared_ptr<Device>& device, Place place, const Tensor& contents) {
  if (place != Place::kBorrowed)
    return Copy(Tensor(device, {kRows, kColumns}, DType::kF32, place), contents);
  const auto memory = std::make_shared<std::vector<float>>(kRows * kColumns);
  Block* block = device->BorrowBlock(memory->data(), memory->size() * sizeof(float), [memory] {});
  const Tensor matrix = Tensor::OverBlock(device, block, {kRows, kColumns}, DType::kF32);
  device->FreeBlock(block);
  return Copy(matrix, contents);
}

// A permutation, in the place whose rows it chooses.
Tensor ShuffledRows(const Tensor& side, uint64_t seed) {
  std::vector<int32_t> rows(kRows);
  std::iota(rows.begin(), rows.end(), 0);
  std::shuffle(rows.begin(), rows.end(), std::mt19937_64(seed));
  const Place place = side.block()->place() == Place::kDevice ? Place::kDevice : Place::kHost;
  return Copy(Tensor(side.device(), {kRows}, DType::kI32, place),
              Tensor::FromVector(side.device(), rows, {kRows}));
}

void TimePipe(const BenchRun& run, const std::string& name, Sequence& pipe, Stream& stream) {
  run.Report({.name = name + "/blocking",
              .median_us = run.MedianMicroseconds([&] { pipe.Run(); }),
              .bytes = kTransferBytes});

  const StreamScope scope(stream);
  std::array<double, 7> submitted{};
  std::array<double, 7> completed{};
  for (size_t i = 0; i < submitted.size(); ++i) {
    const Stopwatch stopwatch;
    const Event done = pipe.RunAsync();
    submitted[i] = stopwatch.seconds() * 1e6;
    done.Wait();
    completed[i] = stopwatch.seconds() * 1e6;
  }
  run.Report({.name = name + "/submitted", .median_us = Median(submitted)});
  run.Report(
      {.name = name + "/completed", .median_us = Median(completed), .bytes = kTransferBytes});
}

}  // namespace

void BenchTransfer(const BenchRun& run) {
  const Tensor on_device = FillNormal(Tensor(run.device, {kRows, kColumns}));
  const Tensor other = MatrixIn(run.device, Place::kDevice, on_device);
  const Tensor pinned = MatrixIn(run.device, Place::kPinned, on_device);
  const Tensor pageable = MatrixIn(run.device, Place::kBorrowed, on_device);
  const auto time = [&](const char* name, const Tensor& from, const Tensor& to) {
    run.Report({.name = fmt::format("transfer/{}", name),
                .median_us = run.MedianMicroseconds([&] { Copy(to, from); }),
                .bytes = kTransferBytes});
  };
  time("pinned_up", pinned, on_device);
  time("pinned_down", on_device, pinned);
  time("pageable_up", pageable, on_device);
  time("device", on_device, other);
}

// Permuted means that rows are both gathered and scattered.
void BenchPipe(const BenchRun& run) {
  constexpr std::array kPlaces = {
      std::pair{Place::kBorrowed, "borrowed"}, std::pair{Place::kHost, "host"},
      std::pair{Place::kPinned, "pinned"}, std::pair{Place::kDevice, "device"}};
  const Tensor contents = FillNormal(Tensor(run.device, {kRows, kColumns}));
  Stream stream(run.device);
  for (const auto& [from_place, from_name] : kPlaces) {
    const Tensor from = MatrixIn(run.device, from_place, contents);
    for (const auto& [to_place, to_name] : kPlaces) {
      const Tensor to = MatrixIn(run.device, to_place, contents);
      for (const bool permuted : {false, true}) {
        const RowIndices rows =
            permuted ? RowIndices{ShuffledRows(from, 1), ShuffledRows(to, 2)} : RowIndices{};
        Sequence pipe(run.device);
        pipe.Record([&] { CopyRows(to, from, rows); });
        TimePipe(
            run,
            fmt::format("pipe/{}_to_{}/{}", from_name, to_name, permuted ? "permuted" : "plain"),
            pipe, stream);
      }
    }
  }
}

void BenchOverlap(const BenchRun& run) {
  const int64_t size = run.is_gpu ? 4096 : 512;
  const auto random = [&] {
    return FillNormal(Tensor(run.device, {size, size}, run.precision.working));
  };
  const Tensor a = random();
  const Tensor b = random();
  const Tensor c = random();
  Stream computing(run.device);
  Stream uploading(run.device);
  const auto multiply = [&] {
    const StreamScope scope(computing);
    MatMul(a, Transpose(b), c);
  };
  const double matmul_us = run.MedianMicroseconds(multiply);

  // The upload is cut to take as long as the matmul.
  const Tensor whole = FillNormal(Tensor(run.device, {kRows, kColumns}));
  const Tensor pinned = MatrixIn(run.device, Place::kPinned, whole);
  int64_t rows = kRows;
  const auto upload = [&] {
    const StreamScope scope(uploading);
    Copy(Slice(whole, 0, 0, rows), Slice(pinned, 0, 0, rows));
  };
  rows = std::clamp<int64_t>(std::llround(kRows * matmul_us / run.MedianMicroseconds(upload)), 1,
                             kRows);
  const double upload_us = run.MedianMicroseconds(upload);

  run.Report({.name = "overlap/upload_gemm",
              .median_us = run.MedianMicroseconds([&] {
                multiply();
                upload();
              }),
              .baseline_us = std::max(matmul_us, upload_us)});
}

}  // namespace cleat::bench
