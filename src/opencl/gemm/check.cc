#include "opencl/gemm/check.h"

#include <algorithm>
#include <numeric>

#include "base/arithmetic.h"
#include "opencl/gemm/clblast.h"
#include "opencl/gemm/tensor_maps.h"
#include "opencl/programs/formula_kernel.h"
#include "opencl/programs/known_case.h"
#include "opencl/runtime/runtime.h"

namespace cleat::internal::opencl {
namespace {

using enum GemmKernel::Kind;

// An operand [batches, lines, k]. Its lines repeat, so that a large product costs the host little.
struct Lines {
  Lines(int64_t batches, int64_t count, int64_t k, int64_t longest_period)
      : shape{batches, count, k},
        period(std::min(longest_period, count)),
        distinct(SmallIntegers(batches * period * k, longest_period)) {}

  const double* Line(int64_t batch, int64_t i) const {
    return &distinct[(batch * period + i % period) * shape[2]];
  }

  KnownTensor Upload(const Backend& backend, DType dtype, bool is_k_major, int64_t offset) const {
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

  Shape shape;
  int64_t period;
  Values distinct;
};

// Primes, so that no mix-up of tiles lands on an equal line.
constexpr int64_t kRowPeriod = 37;
constexpr int64_t kColumnPeriod = 41;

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

// Images that unfold to at least so many pixels and terms, which are then multiples of 8. The
// window has a stride and a dilation, and hangs over every edge.
Im2col Im2colFor(const GemmPath& path, int64_t batches, int64_t pixels, int64_t terms) {
  const int64_t channels = (path.a.unfolds ? path.a : path.b).run > kVectorWidth ? 16 : 12;
  const int64_t across = RoundUp(CeilDiv(terms, 3 * channels), 2);
  const Shape shape{batches, CeilDiv(pixels, 4 * 6), 7, 2 * across + 2, channels};
  return {View::Packed(nullptr, path.operands, shape, kAlignedOffset),
          {{{.taps = 3, .stride = 2, .padding = 1}, {.taps = across, .padding = 1, .dilation = 2}}},
          {4, 6},
          path.b.unfolds};
}

Lines Unfolded(const Im2col& im2col, const Values& images) {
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

void RunOurs(const Backend& backend, const Gemm& op, const GemmMethod& method) {
  const KnownTensor partials(backend, op.sums, {PartialVectors(op, method.parts), 4});
  const KnownTensor maps(backend, DType::kU8, {kTensorMapsBytes});
  std::vector<KernelCall> calls =
      BindTiled(backend, op, method, BufferOf(partials.view()), BufferOf(maps.view()));
  if (method.kernel.kind == kWgmma) {
    RunOnServiceQueue(backend, BindTensorMaps(backend, op, BufferOf(maps.view())));
  }
  for (KernelCall& call : calls) RunOnServiceQueue(backend, std::move(call));
}

// A whole tile and part of another on each side, and a k that goes round the ring of stages. Sizes
// are whole vectors, so the offsets decide how the kernel loads and stores.
void CheckOurs(const GemmPath& path, const Backend& backend) {
  const GemmKernel& tile = path.kernel;
  const int64_t batches = path.is_batched ? 2 : 1;
  const int64_t depth = (tile.stages + 2) * tile.k + 8;
  Lines a(batches, tile.m / 8 * 8 + 8, depth, kRowPeriod);
  Lines b(batches, tile.n / 8 * 8 + 8, depth, kColumnPeriod);
  std::optional<Im2col> im2col;
  std::optional<KnownTensor> images;
  if (path.a.unfolds || path.b.unfolds) {
    im2col = path.a.unfolds ? Im2colFor(path, batches, a.shape[1], depth)
                            : Im2colFor(path, batches, depth, b.shape[1]);
    const Values values = SmallIntegers(im2col->images.count(), 1);
    im2col->images = images.emplace(backend, im2col->images, values).view();
    auto [unfolded, other] = path.a.unfolds ? std::tie(a, b) : std::tie(b, a);
    unfolded = Unfolded(*im2col, values);
    other = Lines(batches, other.shape[1], unfolded.shape[2], other.period);
  }
  const auto upload = [&](const Lines& lines, OperandAccess access) {
    const bool is_aligned = access.unfolds || tile.kind == kWgmma;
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

  RunOurs(backend, op, {tile, path.splits ? 2 : 1});
  product.Expect("product", ProductOf(a, b));
  if (!path.sums_rows) return;
  Lines ones(batches, 1, a.shape[2], 1);
  std::ranges::fill(ones.distinct, 1);
  row_sums.Expect("sum of a row", ProductOf(a, ones));
}

// CLBlast chooses its kernels by the size, so the case has to be as large as the least call on its
// path. Whole tiles at the start of their buffers skip its copies, and any others take them.
void CheckClblast(const GemmPath& path, const Backend& backend) {
  const ClblastTiling tiling = TilingOf(path.kernel, path.operands, backend.device);
  const int64_t batches = path.is_batched ? 2 : 1;
  for (const bool is_ragged : {false, true}) {
    const auto [m, n, k] = tiling.SizesOnPath(path.is_direct, is_ragged);
    const int64_t offset = is_ragged ? 1 : 0;
    const Lines a(batches, m, k, kRowPeriod);
    const Lines b(batches, n, k, kColumnPeriod);
    const KnownTensor left = a.Upload(backend, path.operands, path.a.is_k_major, offset);
    const KnownTensor right = b.Upload(backend, path.operands, path.b.is_k_major, offset);
    const KnownTensor product(backend,
                              View::Packed(nullptr, path.operands, {batches, m, n}, offset));
    Gemm op{"MatMul", left.view(), right.view().Transposed(), product.view()};
    cl_command_queue queue = backend.runtime->service_queue()();
    EnqueueClblast(op, path.kernel, backend.device, queue, nullptr);
    if (is_ragged) {  // Twice the product, less the product.
      op.alpha = 2;
      op.beta = -1;
      EnqueueClblast(op, path.kernel, backend.device, queue, nullptr);
    }
    ExpectValues("product", product.Read(), ProductOf(a, b));
  }
}

}  // namespace

GemmPath PathOf(const Gemm& lowered, const GemmMethod& method, const PhysicalDevice& device) {
  GemmPath path{.kernel = method.kernel,
                .operands = lowered.a.dtype,
                .a = AccessTo(lowered, /*is_b=*/false, method.kernel),
                .b = AccessTo(lowered, /*is_b=*/true, method.kernel),
                .is_batched = lowered.batches() > 1,
                .splits = method.parts > 1,
                .sums_rows = lowered.row_sums.has_value()};
  if (method.kernel.kind == kClblast) {
    path.is_direct = TilingOf(method.kernel, path.operands, device)
                         .IsDirect({lowered.m(), lowered.n(), lowered.k()});
    return path;
  }
  const View& result = lowered.epilogue ? lowered.epilogue->outputs[0].view : lowered.c;
  if (result.dtype == path.operands) path.stored = result.dtype;
  path.stores_vectors = lowered.epilogue
                            ? FormulaKernel(*lowered.epilogue, /*allow_vectors=*/true).width() > 1
                            : SuitsVectors(result);
  return path;
}

std::string FailureOn(const GemmPath& path, const Backend& backend) {
  std::string key(reinterpret_cast<const char*>(&path.kernel), sizeof path.kernel);
  for (const int flag : std::initializer_list<int>{
           static_cast<int>(path.operands), static_cast<int>(path.stored), path.a.is_k_major,
           path.a.unfolds, path.a.run, path.b.is_k_major, path.b.unfolds, path.b.run,
           path.is_batched, path.is_direct, path.stores_vectors, path.splits, path.sums_rows}) {
    key += static_cast<char>(flag);
  }
  return backend.FailureOf(
      key, [&] { return fmt::format("{} for {}", ToString(path.kernel), path.operands); },
      [&] { (path.kernel.kind == kClblast ? CheckClblast : CheckOurs)(path, backend); });
}

}  // namespace cleat::internal::opencl
