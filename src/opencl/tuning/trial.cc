// The operands are integers, so that every method gives the same bits. A's rows and B's
// columns repeat, so that the host can afford the whole product, but with periods that no tile has.
#include "opencl/tuning/trial.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <random>

#include "base/arithmetic.h"
#include "device/engine.h"
#include "ir/elements.h"
#include "opencl/gemm/dispatcher.h"

namespace cleat::internal::opencl {
namespace {

using Integers = std::vector<std::vector<int64_t>>;

constexpr double kRoundSeconds = 0.004;
constexpr int kRounds = 5;
constexpr std::byte kPoison{0xff};  // A NaN in every type.

// With as many bits as bf16 holds and the sums allow, since plainer numbers take less power and
// would flatter a wasteful kernel.
Integers RandomLines(int64_t count, int64_t length) {
  const auto most = static_cast<int64_t>(std::clamp(1400 / std::pow(length, 0.25), 1.0, 127.0));
  std::minstd_rand random(count);
  Integers lines(count, std::vector<int64_t>(length));
  for (std::vector<int64_t>& line : lines) {
    for (int64_t& value : line) value = static_cast<int64_t>(random()) % (2 * most + 1) - most;
  }
  return lines;
}

// The block of an operand [batches, m or n, k], whose line i in batch j is lines[i + j].
std::vector<std::byte> BlockOf(const View& operand, const Integers& lines) {
  std::vector<std::byte> bytes(operand.block->size(), kPoison);
  const auto store = StorerFor(operand.dtype, DType::kI64);
  for (int64_t batch = 0; batch < operand.shape[0]; ++batch) {
    for (int64_t i = 0; i < operand.shape[1]; ++i) {
      const int64_t first = operand.offset + batch * operand.strides[0] + i * operand.strides[1];
      store(&bytes[first * SizeOf(operand.dtype)], operand.strides[2],
            lines[(i + batch) % lines.size()].data(), 1, operand.shape[2]);
    }
  }
  return bytes;
}

View Whole(const View& view) {
  return View::Packed(view.block, DType::kU8, {static_cast<int64_t>(view.block->size())});
}

}  // namespace

double CopiedBytesPerNanosecond(OpenclDevice& device) {
  const MemoryStats memory = device.memory_stats();
  const size_t bytes = std::clamp<size_t>((memory.limit - memory.in_use) / 8, 1, 32 << 20);
  Block* from = device.NewBlock(bytes);
  Block* to = device.NewBlock(bytes);
  double least = INFINITY;
  for (int round = 0; round < 4; ++round) {
    const Clock::time_point start = Clock::now();
    for (int i = 0; i < 4; ++i) device.CopyDataToFrom(to, from, bytes, kDeviceToDevice, 0, 0);
    device.Sync();
    least = std::min(least, SecondsSince(start) / 4);
  }
  device.FreeBlock(from);
  device.FreeBlock(to);
  return 2 * static_cast<double>(bytes) / least / 1e9;
}

Trial::Trial(OpenclDevice& device, const GemmProblem& wanted) : device_(device) {
  const auto& [type, batches, m, n, k, a, b, sums_rows] = wanted;
  const View left = Allocate(type.operands, {batches, m, k}, a);
  const View right = Allocate(type.operands, {batches, k, n}, b);
  op_ = {"MatMul", left, right,
         Allocate(type.operands, {batches, m, n}, {.alignment = n % 4 != 0 ? 1 : kLineBytes})};
  const Integers rows = RandomLines(kRowPeriod, k);
  const Integers columns = RandomLines(kColumnPeriod, k);
  Upload(op_.a, BlockOf(op_.a, rows));
  Upload(op_.b, BlockOf(op_.b.Transposed(), columns));

  for (const std::vector<int64_t>& row : rows) {
    std::vector<int64_t> sums(n + kColumnPeriod);
    for (size_t j = 0; j < sums.size(); ++j) {
      sums[j] = j < columns.size()
                    ? std::inner_product(row.begin(), row.end(), columns[j].begin(), int64_t{0})
                    : sums[j - kColumnPeriod];
    }
    expected_rows_.push_back(StoredAs(type.operands, sums));
  }
  if (sums_rows) {
    for (View* view : {&op_.a, &op_.b, &op_.c}) *view = view->WithoutAxis(0);
    blocks_.push_back(Engine::Of(device).NewBlock(m * SizeOf(op_.sums), Place::kDevice));
    op_.row_sums = View::Packed(blocks_.back().get(), op_.sums, {m});
    std::vector<int64_t> sums(m);
    for (int64_t i = 0; i < m; ++i) {
      sums[i] = std::reduce(rows[i % kRowPeriod].begin(), rows[i % kRowPeriod].end());
    }
    expected_row_sums_ = StoredAs(op_.sums, sums);
  }
  problem_ = Backend::Of(device).dispatcher->ProblemFor(op_);
}

View Trial::Allocate(DType dtype, const Shape& shape, GemmProblem::Operand how) {
  const int64_t width = shape[how.transposed ? 1 : 2];
  // Packed, unless that has another alignment than is wanted.
  const auto size = static_cast<int64_t>(SizeOf(dtype));
  const int64_t pitch = RoundUp(width, CeilDiv(how.alignment, size));
  const int64_t coarser = how.alignment == 1 ? kChunkBytes : kLineBytes;
  const bool is_too_even = how.alignment < kLineBytes && pitch * size % coarser == 0;
  const int64_t offset = is_too_even ? CeilDiv(how.alignment, size) : 0;
  const Shape stored = {shape[0], shape[how.transposed ? 2 : 1], pitch};
  blocks_.push_back(
      Engine::Of(device_).NewBlock((offset + stored.count()) * SizeOf(dtype), Place::kDevice));
  const View view = View::Packed(blocks_.back().get(), dtype, stored, offset).Sliced(2, 0, width);
  return how.transposed ? view.Transposed() : view;
}

void Trial::Upload(const View& view, const std::vector<std::byte>& bytes) {
  Engine::Of(device_).Upload("tune", Whole(view), bytes.data(), DType::kU8);
}

std::vector<std::byte> Trial::Download(const View& view) {
  std::vector<std::byte> bytes(view.block->size());
  Engine::Of(device_).Download("tune", bytes.data(), DType::kU8, Whole(view));
  return bytes;
}

bool Trial::IsRight() {
  const std::vector<std::byte> product = Download(op_.c);
  const size_t size = SizeOf(op_.c.dtype);
  const int64_t pitch = op_.c.strides[op_.c.rank() - 2];
  for (int64_t line = 0; line < op_.batches() * op_.m(); ++line) {
    const int64_t batch = line / op_.m();
    const std::vector<std::byte>& expected = expected_rows_[(line % op_.m() + batch) % kRowPeriod];
    if (std::memcmp(&product[(op_.c.offset + line * pitch) * size],
                    &expected[batch % kColumnPeriod * size], op_.n() * size) != 0) {
      return false;
    }
  }
  return !op_.row_sums || Download(*op_.row_sums) == expected_row_sums_;
}

double Trial::Microseconds(const GemmMethod& method, double mark_us) {
  Engine& engine = Engine::Of(device_);
  Work once{"MatMul", FootprintOf(Op{op_})};
  Plan plan(engine, once);
  std::string failure;
  if (!Backend::Of(device_).dispatcher->TryPrepare(op_, method, plan, failure)) {
    throw DeviceFailure("it did not build, or failed its check");
  }
  // As a Sequence runs it, so that preparing does not hide the time of a short kernel.
  const auto seconds_each = [&](int64_t repeats) {
    const auto run = [&](Lane& lane) {
      for (int64_t i = 0; i < repeats; ++i) {
        for (const Launch& launch : once.launches) launch.run(lane);
      }
    };
    const Clock::time_point start = Clock::now();
    engine.Submit({{once.name, once.footprint, {{"tune", run}}}});
    device_.Sync();
    return SecondsSince(start) / static_cast<double>(repeats);
  };

  Upload(op_.c, std::vector(op_.c.block->size(), kPoison));
  if (op_.row_sums) Upload(*op_.row_sums, std::vector(op_.row_sums->block->size(), kPoison));
  seconds_each(1);
  if (!IsRight()) throw WrongResult("it gave a wrong product");

  // The least, since whatever else the machine does only adds.
  double least = seconds_each(1);
  for (int round = 0; round < kRounds; ++round) {
    if (least > kRoundSeconds && least * 1e6 > 2 * mark_us) break;
    least = std::min(least, seconds_each(1 + static_cast<int64_t>(kRoundSeconds / least)));
  }
  return least * 1e6;
}

}  // namespace cleat::internal::opencl
