// Matrix products. Their operands, and dy, have one type. For a transposed one, pass the view.
#pragma once

#include <span>

#include "cleat/ops/map.h"

namespace cleat::ops {

// [..., m, k] by [..., k, n], with the leading axes broadcast. A vector counts as one row on the
// left and one column on the right, and that axis is dropped.
struct MatMulInputs {
  View a = {};
  View b = {};
};

Shape MatMulShape(const MatMulInputs& inputs, std::string_view name = "MatMul");

// The operands may be integers too, and `y` has any type.
void MatMul(const Target& target, const MatMulInputs& inputs, const View& y);
void MatMul(const Target& target, const MatMulInputs& inputs, const Epilogue& epilogue);

// c = alpha * MatMul(a, b) + beta * c. What a factor of 0 multiplies is not read.
void Gemm(const Target& target, const MatMulInputs& inputs, const View& c, double alpha,
          double beta);

// One matmul of floats for each group, as for a mixture of experts. The groups lie one after
// another along one axis, and `ends` says where each ends. The operands' ranks tell which axis that
// is:
//
//   a[m, k]          b[groups, k, n]   y[m, n]           m
//   a[groups, m, k]  b[k, n]           y[m, n]           n
//   a[m, k]          b[k, n]           y[groups, m, n]   k
//
// What lies past the last group is 0 in `y`. The backward passes are others of these three.
Shape GroupedMatMulShape(const MatMulInputs& inputs, std::span<const int64_t> ends,
                         std::string_view name = "GroupedMatMul");
void GroupedMatMul(const Target& target, const MatMulInputs& inputs, std::span<const int64_t> ends,
                   const View& y);

// Both operands are given, though da reads only `b`, and db only `a`.
struct MatMulBackwardInputs {
  View dy = {};
  View a = {};
  View b = {};
};

struct MatMulGradients {
  Gradient da = {};
  Gradient db = {};
};

void MatMulBackward(const Target& target, const MatMulBackwardInputs& inputs,
                    const MatMulGradients& gradients);

// x[..., in], weight[out, in] and, optionally, bias[out] of any floating-point type.
struct LinearInputs {
  View x = {};
  View weight = {};
  View bias = {};
};

Shape LinearShape(const LinearInputs& inputs, std::string_view name = "Linear");

// y = x * transpose(weight) + bias. If y's type holds x's, the product is rounded to it before the
// bias is added. For an epilogue, use MatMul with the transposed weight.
void Linear(const Target& target, const LinearInputs& inputs, const View& y);

// Only dx needs the weight, and only dweight needs x.
struct LinearBackwardInputs {
  View dy = {};
  View x = {};
  View weight = {};
};

struct LinearGradients {
  Gradient dx = {};
  Gradient dweight = {};
  Gradient dbias = {};  // Beside dweight, it takes no pass of its own.
};

void LinearBackward(const Target& target, const LinearBackwardInputs& inputs,
                    const LinearGradients& gradients);

}  // namespace cleat::ops
