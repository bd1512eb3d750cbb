// The operands are integers, so that every method gives the same bits. A's rows and B's
// columns repeat, so that the host can afford the whole product, but with periods that no tile has.
#include "opencl/tuning/trial.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <random>

#include "base/arithmetic.h"
#include "ir/elements.h"
#include "opencl/gemm/dispatcher.h"

namespace cleat::internal::opencl {
namespace {

// With as many bits as bf16 holds and the sums allow, since plainer numbers take less power and
// would flatter a wasteful kernel.
Integers RandomLines(int64_t count, int64_t length, int64_t k) {
  const auto most = static_cast<int64_t>(std::clamp(1400 / std::pow(k, 0.25), 1.0, 127.0));
  std::minstd_rand random(count);
  Integers lines(count, std::vector<int8_t>(length));
  for (std::vector<int8_t>& line : lines) {
    for (int8_t& value : line)
      value = static_cast<int8_t>(static_cast<int64_t>(random()) % (2 * most + 1) - most);
  }
  return lines;
}

// The block of an operand [batches, m or n, k], whose line i in batch j is lines[i + j].
std::vector<std::byte> BlockOf(const View& operand, const Integers& lines) {
  std::vector<std::byte> bytes(operand.block->size(), kPoison);
  const auto store = StorerFor(operand.dtype, DType::kI64);
  std::vector<int64_t> widened(operand.shape[2]);
  for (int64_t batch = 0; batch < operand.shape[0]; ++batch) {
    for (int64_t i = 0; i < operand.shape[1]; ++i) {
      const int64_t first = operand.offset + batch * operand.strides[0] + i * operand.strides[1];
      const std::vector<int8_t>& line = lines[(i + batch) % lines.size()];
      std::ranges::copy(line, widened.begin());
      store(&bytes[first * SizeOf(operand.dtype)], operand.strides[2], widened.data(), 1,
            operand.shape[2]);
    }
  }
  return bytes;
}

// The offset of an element in the images' block, if it lies inside them.
std::optional<int64_t> OffsetOf(const Im2col& im2col, int64_t batch, int64_t pixel, int64_t term) {
  const auto& [images, window, positions, is_b] = im2col;
  const int64_t tap = term / images.shape[4];
  const int64_t row = window[0].Place(pixel / positions[1] % positions[0], tap / window[1].taps);
  const int64_t column = window[1].Place(pixel % positions[1], tap % window[1].taps);
  if (row < 0 || row >= images.shape[2] || column < 0 || column >= images.shape[3]) return {};
  return images.offset + batch * images.strides[0] +
         pixel / positions[1] / positions[0] * images.strides[1] + row * images.strides[2] +
         column * images.strides[3] + term % images.shape[4];
}

}  // namespace

TrialShape ShapeOfConv(DType operands, const ConvSizes& sizes) {
  const auto [images, side, inputs, outputs, taps, stride, finds_weights] = sizes;
  const Sliding sliding{.taps = taps, .stride = stride, .padding = taps / 2};
  const int64_t positions = CeilDiv(side, stride);
  const int64_t pixels = images * positions * positions;
  const View matrix = View::Packed(nullptr, operands, {pixels, taps * taps * inputs});
  const View other = finds_weights ? View::Packed(nullptr, operands, {pixels, outputs})
                                   : View::Packed(nullptr, operands, {outputs, matrix.shape[1]});
  Gemm op{"",
          finds_weights ? other.Transposed() : matrix,
          finds_weights ? matrix : other.Transposed(),
          {}};
  op.c = View::Packed(nullptr, operands, {op.a.shape[0], op.b.shape[1]});
  op.im2col = {View::Packed(nullptr, operands, {1, images, side, side, inputs}),
               {sliding, sliding},
               {positions, positions},
               finds_weights};
  return {ProblemOf(op, /*tensor_cores=*/false), op.im2col};
}

Trial::Trial(OpenclDevice& device, const TrialShape& wanted) : device_(device) {
  const auto& [type, batches, m, n, k, a, b, sums_rows] = wanted.problem;
  std::optional<Im2col> im2col = wanted.im2col;
  if (im2col) {
    im2col->images.dtype = type.operands;
    im2col->images = testbed_.Allocate(im2col->images);
  }
  const auto operand = [&](bool is_b, const Shape& shape, const Integers& lines) {
    if (im2col && im2col->is_b == is_b)
      return View::Packed(im2col->images.block, im2col->images.dtype, shape);
    const View view =
        Allocate(wanted.problem.type.operands, shape, is_b ? wanted.problem.b : wanted.problem.a);
    testbed_.Upload(view, BlockOf(is_b ? view.Transposed() : view, lines));
    return view;
  };
  const Integers rows = RandomLines(im2col && !im2col->is_b ? 0 : kRowPeriod, k, k);
  const Integers columns = RandomLines(im2col && im2col->is_b ? 0 : kColumnPeriod, k, k);
  op_ = {"MatMul", operand(false, {batches, m, k}, rows), operand(true, {batches, k, n}, columns),
         Allocate(type.operands, {batches, m, n}, {.alignment = n % 4 != 0 ? 1 : kLineBytes})};
  op_.im2col = im2col;
  if (im2col) {
    const std::vector<int8_t> pixels = RandomLines(1, Testbed::kPeriod, k)[0];
    testbed_.Repeat(im2col->images, StoredAs(type.operands, {pixels.begin(), pixels.end()}));
    ExpectSamples(pixels, im2col->is_b ? rows : columns);
  } else {
    ExpectProduct(rows, columns);
  }
  if (sums_rows) {
    for (View* view : {&op_.a, &op_.b, &op_.c}) *view = im2col ? *view : view->WithoutAxis(0);
    op_.row_sums = testbed_.Allocate(View::Packed(nullptr, op_.sums, {m}));
    std::vector<int64_t> sums(m);
    for (int64_t i = 0; i < m; ++i) {
      sums[i] =
          std::accumulate(rows[i % kRowPeriod].begin(), rows[i % kRowPeriod].end(), int64_t{0});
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
  const View view =
      testbed_.Allocate(View::Packed(nullptr, dtype, stored, offset)).Sliced(2, 0, width);
  return how.transposed ? view.Transposed() : view;
}

void Trial::ExpectProduct(const Integers& rows, const Integers& columns) {
  for (const std::vector<int8_t>& row : rows) {
    std::vector<int64_t> sums(op_.n() + kColumnPeriod);
    for (size_t j = 0; j < sums.size(); ++j) {
      sums[j] = j < columns.size()
                    ? std::inner_product(row.begin(), row.end(), columns[j].begin(), int64_t{0})
                    : sums[j - kColumnPeriod];
    }
    expected_rows_.push_back(StoredAs(op_.c.dtype, sums));
  }
}

// `lines` are those of the other operand.
void Trial::ExpectSamples(const std::vector<int8_t>& pixels, const Integers& lines) {
  const Im2col& im2col = *op_.im2col;
  std::minstd_rand random(op_.k());
  const auto below = [&](int64_t size) { return static_cast<int64_t>(random()) % size; };
  for (int64_t left = std::clamp<int64_t>((1 << 22) / op_.k(), 8, 2048); left > 0; --left) {
    const int64_t batch = below(op_.batches());
    const int64_t i = below(op_.m());
    const int64_t j = below(op_.n());
    const std::vector<int8_t>& line = lines[((im2col.is_b ? i : j) + batch) % lines.size()];
    int64_t sum = 0;
    for (int64_t p = 0; p < op_.k(); ++p) {
      const auto at = im2col.is_b ? OffsetOf(im2col, batch, p, j) : OffsetOf(im2col, batch, i, p);
      if (at) sum += int64_t{line[p]} * pixels[*at % Testbed::kPeriod];
    }
    const View& c = op_.c;
    expected_elements_[c.offset + batch * c.strides[0] + i * c.strides[1] + j] =
        StoredAs(c.dtype, {sum});
  }
}

bool Trial::IsRight() {
  const std::vector<std::byte> product = testbed_.Download(op_.c);
  const size_t size = SizeOf(op_.c.dtype);
  const int64_t pitch = op_.c.strides[op_.c.rank() - 2];
  for (int64_t line = 0; !op_.im2col && line < op_.batches() * op_.m(); ++line) {
    const int64_t batch = line / op_.m();
    const std::vector<std::byte>& expected = expected_rows_[(line % op_.m() + batch) % kRowPeriod];
    if (std::memcmp(&product[(op_.c.offset + line * pitch) * size],
                    &expected[batch % kColumnPeriod * size], op_.n() * size) != 0) {
      return false;
    }
  }
  for (const auto& [offset, expected] : expected_elements_) {
    if (std::memcmp(&product[offset * size], expected.data(), size) != 0) return false;
  }
  return !op_.row_sums || testbed_.Download(*op_.row_sums) == expected_row_sums_;
}

double Trial::Microseconds(const GemmMethod& method, double mark_us) {
  const Work work = testbed_.Prepared({op_}, [&](Plan& plan) {
    std::string failure;
    if (!Backend::Of(device_).dispatcher->TryPrepare(op_, method, plan, failure))
      throw DeviceFailure("it did not build, or failed its check");
  });
  testbed_.Poison(op_.c);
  if (op_.row_sums) testbed_.Poison(*op_.row_sums);
  testbed_.Run(work);
  if (!IsRight()) throw WrongResult("it gave a wrong product");
  return testbed_.Microseconds(work, mark_us);
}

}  // namespace cleat::internal::opencl
