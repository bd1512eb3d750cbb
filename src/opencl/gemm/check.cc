#include "opencl/gemm/check.h"

#include <algorithm>
#include <numeric>

#include "base/arithmetic.h"
#include "opencl/gemm/family.h"
#include "opencl/programs/formula_kernel.h"

namespace cleat::internal::opencl {
namespace {

// Images whose im2col has at least so many pixels and terms, which are then multiples of 8. The
// window has a stride and a dilation, and hangs over every edge.
Im2col Im2colFor(const GemmPath& path, int64_t batches, int64_t pixels, int64_t terms) {
  const int64_t channels = (path.a.is_im2col ? path.a : path.b).run > kVectorWidth ? 16 : 12;
  const int64_t across = RoundUp(CeilDiv(terms, 3 * channels), 2);
  const Shape shape{batches, CeilDiv(pixels, 4 * 6), 7, 2 * across + 2, channels};
  return {View::Packed(nullptr, path.operands, shape, kAlignedOffset),
          {{{.taps = 3, .stride = 2, .padding = 1}, {.taps = across, .padding = 1, .dilation = 2}}},
          {4, 6},
          path.b.is_im2col};
}

Lines Im2colMatrix(const Im2col& im2col, const Values& images) {
  const Shape& shape = im2col.images.shape;
  const int64_t pixels = shape[1] * im2col.positions[0] * im2col.positions[1];
  const int64_t terms = TapCount(im2col.window) * shape[4];
  Lines lines =
      im2col.is_b ? Lines(shape[0], terms, pixels, terms) : Lines(shape[0], pixels, terms, pixels);
  const std::vector<int64_t> indices = Im2colIndices(
      {shape[0] * shape[1], shape[2], shape[3], shape[4]}, im2col.window, im2col.positions);
  for (int64_t i = 0; i < std::ssize(indices); ++i) {
    const int64_t turned = (i / terms / pixels * terms + i % terms) * pixels + i / terms % pixels;
    lines.distinct[im2col.is_b ? turned : i] = indices[i] < 0 ? 0 : images[indices[i]];
  }
  return lines;
}

}  // namespace

Lines::Lines(int64_t batches, int64_t count, int64_t k, int64_t longest_period)
    : shape{batches, count, k},
      period(std::min(longest_period, count)),
      distinct(SmallIntegers(batches * period * k, longest_period)) {}

KnownTensor Lines::Upload(const Backend& backend, DType dtype, bool is_k_major,
                          int64_t offset) const {
  Values values;
  values.reserve(shape.count());
  for (int64_t i = 0; i < shape[0] * shape[1]; ++i) {
    const double* line = Line(i / shape[1], i % shape[1]);
    values.insert(values.end(), line, line + shape[2]);
  }
  const View turned = View::Packed(nullptr, dtype, {shape[0], shape[2], shape[1]}, offset);
  return {backend, is_k_major ? View::Packed(nullptr, dtype, shape, offset) : turned.Transposed(),
          values};
}

Values ProductOf(const Lines& a, const Lines& b) {
  Values product;
  Values distinct(a.period * b.period);
  for (int64_t batch = 0; batch < a.shape[0]; ++batch) {
    for (int64_t i = 0; i < std::ssize(distinct); ++i) {
      const double* row = a.Line(batch, i / b.period);
      distinct[i] = std::inner_product(row, row + a.shape[2], b.Line(batch, i), 0.0);
    }
    for (int64_t i = 0; i < a.shape[1]; ++i) {
      const double* row = &distinct[i % a.period * b.period];
      for (int64_t j = 0; j < b.shape[1]; j += b.period) {
        product.insert(product.end(), row, row + std::min(b.period, b.shape[1] - j));
      }
    }
  }
  return product;
}

// A whole tile and part of another on each side, and a k that goes round the ring of stages. Sizes
// are whole vectors, so the offsets decide how the kernel loads and stores.
void CheckTiled(const GemmPath& path, const Backend& backend,
                const std::function<void(const Gemm&)>& run) {
  const GemmKernel& tile = path.kernel;
  const int64_t batches = path.is_batched ? 2 : 1;
  const int64_t depth = (tile.stages + 2) * tile.k + 8;
  Lines a(batches, tile.m / 8 * 8 + 8, depth, kRowPeriod);
  Lines b(batches, tile.n / 8 * 8 + 8, depth, kColumnPeriod);
  std::optional<Im2col> im2col;
  std::optional<KnownTensor> images;
  if (path.a.is_im2col || path.b.is_im2col) {
    im2col = path.a.is_im2col ? Im2colFor(path, batches, a.shape[1], depth)
                              : Im2colFor(path, batches, depth, b.shape[1]);
    const Values values = SmallIntegers(im2col->images.count(), 1);
    im2col->images = images.emplace(backend, im2col->images, values).view();
    auto [matrix, other] = path.a.is_im2col ? std::tie(a, b) : std::tie(b, a);
    matrix = Im2colMatrix(*im2col, values);
    other = Lines(batches, other.shape[1], matrix.shape[2], other.period);
  }
  const bool always_aligns = tile.family->NeedsOf({{path.operands}}).alignments[0] > 1;
  const auto upload = [&](const Lines& lines, OperandAccess access) {
    const bool is_aligned = access.is_im2col || always_aligns;
    return lines.Upload(backend, path.operands, access.is_k_major,
                        kAlignedOffset + (is_aligned ? 0 : access.run));
  };
  const KnownTensor left = upload(a, path.a);
  const KnownTensor right = upload(b, path.b);
  const KnownTensor product(backend,
                            View::Packed(nullptr, path.stored, {batches, a.shape[1], b.shape[1]},
                                         kAlignedOffset + (path.stores_vectors ? 0 : 1)));
  Gemm op{"MatMul", left.view(), right.view().Transposed(), product.view()};
  const KnownTensor row_sums(backend, op.sums, {a.shape[1]});
  if (path.sums_rows) op.row_sums = row_sums.view();
  op.im2col = im2col;
  if (im2col) (im2col->is_b ? op.b : op.a).block = im2col->images.block;

  run(op);
  product.Expect("product", ProductOf(a, b));
  if (!path.sums_rows) return;
  Lines ones(batches, 1, a.shape[2], 1);
  std::ranges::fill(ones.distinct, 1);
  row_sums.Expect("sum of a row", ProductOf(a, ones));
}

std::string FailureOn(const GemmPath& path, const Backend& backend) {
  std::string key;
  path.kernel.AppendTo(key);
  for (const int flag : std::initializer_list<int>{
           static_cast<int>(path.operands), static_cast<int>(path.stored), path.a.is_k_major,
           path.a.is_im2col, path.a.run, path.b.is_k_major, path.b.is_im2col, path.b.run,
           path.is_batched, path.is_direct, path.stores_vectors, path.splits, path.sums_rows,
           path.rounds_early}) {
    key += static_cast<char>(flag);
  }
  return backend.FailureOf(
      key, [&] { return fmt::format("{} for {}", ToString(path.kernel), path.operands); },
      [&] { path.kernel.family->Check(path, backend); }, path.kernel.family->traits.fails_quietly);
}

}  // namespace cleat::internal::opencl
