#pragma once

#include <optional>

#include "ir/map.h"
#include "ir/window.h"

namespace cleat::internal {

// A matrix that is never stored. It has a row for each position of a window over images, and a
// column for each tap and channel, with 0 for what lies outside.
struct Im2col {
  View images;  // [batches, images, height, width, channels], with adjacent channels.
  Window window;
  std::array<int64_t, 2> positions;
  bool is_b = false;  // Which operand of a Gemm it is.
};

// c = alpha * a * b + beta * c, for a[..., m, k], b[..., k, n] and c[..., m, n] with the same
// leading axes and any strides. A factor of 0 means that its operands are not read. a and b have
// one floating-point type, and c has any.
struct Gemm {
  static constexpr std::string_view kKind = "gemm";
  // With up to so many rows and at least so long a sum, reading b is nearly all the work.
  static constexpr int64_t kFewRows = 16;
  static constexpr int64_t kShortestSumOfFewRows = 256;

  void Visit(const ViewVisitor& visit);
  void Validate() const;
  int64_t multiply_adds() const { return c.count() * k(); }

  int64_t m() const { return c.shape[c.rank() - 2]; }
  int64_t n() const { return c.shape[c.rank() - 1]; }
  int64_t k() const { return a.shape[a.rank() - 1]; }
  int64_t batches() const { return Shape(std::span(c.shape.begin(), c.rank() - 2)).count(); }

  // What becomes of the product: the epilogue, or else a Map that adds beta * c and stores c.
  Map Epilogue() const;

  std::string_view name;
  View a;
  View b;
  View c;
  double alpha = 1;
  double beta = 0;
  DType sums = ArithmeticFor(a.dtype);  // kF32 or kF64. Wider operands are rounded to it.

  // Takes the place of storing c, whose memory is then neither read nor written. Its domain is c's
  // shape, in which several axes may stand for m. It has one kAccumulator node, and beta is 0.
  std::optional<Map> epilogue = std::nullopt;

  // Receives the sums of a's rows: a bias's gradient, when c is a weight's. Only for one batch.
  std::optional<View> row_sums = std::nullopt;
  // For a backend's convolutions. Stands for an operand, whose view gives only its block, shape and
  // type. For OpenCL, its channels come in aligned fours.
  std::optional<Im2col> im2col = std::nullopt;
};

// A matrix as BLAS takes it: rows `pitch` elements apart, or columns if it is transposed.
struct MatrixLayout {
  bool transposed = false;
  int64_t pitch = 0;  // 0 if the strides fit neither way.
};
MatrixLayout LayoutOf(const View& matrix);  // Of its last two axes.

}  // namespace cleat::internal
