// Activations for a Formula, with backward passes that are shorter or safer than Derivative's.
#pragma once

#include "cleat/ops/expr.h"

namespace cleat::ops {

Expr Relu(Expr x);
Expr ReluBackward(Expr y, Expr dy);  // From the result, which the next op keeps anyway.

Expr LeakyRelu(Expr x, double slope);
Expr LeakyReluBackward(Expr x, double slope, Expr dy);

Expr Elu(Expr x, double alpha);
Expr EluBackward(Expr x, double alpha, Expr dy);

Expr Softsign(Expr x);
Expr SoftsignBackward(Expr x, Expr dy);

Expr Gaussian(Expr x);
Expr GaussianBackward(Expr x, Expr dy);

Expr Softplus(Expr x);
Expr SoftplusBackward(Expr x, Expr dy);

Expr Silu(Expr x);
Expr SiluBackward(Expr x, Expr dy);

Expr Gelu(Expr x);  // Exact, through erf.
Expr GeluBackward(Expr x, Expr dy);

Expr GeluTanh(Expr x);  // The approximation that GPT-2 uses.
Expr GeluTanhBackward(Expr x, Expr dy);

}  // namespace cleat::ops
