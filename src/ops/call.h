// What the public ops are built from: their way into the ir, and the rules for their operands.
#pragma once

#include <optional>
#include <vector>

#include "cleat/ops/map.h"
#include "cleat/thread_context.h"
#include "device/engine.h"

#pragma GCC visibility push(hidden)  // Or their namespace would export them.
namespace cleat::ops {

namespace ir = cleat::internal;
using ir::Require;

inline ir::View ToIr(const View& view) {
  return {static_cast<ir::BlockImpl*>(view.block()), view.dtype(), view.offset(), view.shape(),
          view.strides()};
}

// Throws if it is left out. `role` is its name in the op's header.
inline ir::View Given(std::string_view op, std::string_view role, const View& view) {
  Require(view.defined(), "{}: `{}` must be given", op, role);
  return ToIr(view);
}

ir::Map& MapOf(Formula& formula);

// A number as `storage` will hold it, so that no arithmetic type rounds it first.
Scalar ForStorage(Scalar value, DType storage);

// A new random i64 for each element, from 0 to 2^63 - 1.
Expr RandomBits(ir::Formula& formula);

// `order` for Permuted, which moves one axis to the end.
Shape WithAxisLast(int rank, int axis);

// What a function that needs floating point computes in, for an operand of this type.
inline DType FloatingArithmeticOf(DType dtype) {
  return ArithmeticOf(IsFloating(dtype) ? dtype : DType::kF32);
}

// One call of a public op. It takes all operands first, which checks them, then runs ops of the ir,
// and ends with Finish. Where those cannot write an output as it stands, they get a stand-in.
class Call {
 public:
  Call(const Target& target, std::string_view own_name);

  std::string_view name() const { return name_; }
  ir::Engine& engine() const { return engine_; }

  // ---- Operands, the inputs first ----

  // Throws unless the device computes on it.
  void RequireOwn(const ir::View& view) const;
  void RequireRunnable(const ir::Formula& formula) const;

  ir::View In(std::string_view role, const View& view);
  ir::View FloatsIn(std::string_view role, const View& view, const Shape& shape);
  std::optional<ir::View> OptionalIn(const View& view);

  // How an output may lie beside the op's other operands.
  struct Sharing {
    const View* may_be = nullptr;  // An input that it may be identical to.
    bool interleaves = false;      // Whether only its elements have to be apart, not its range.
  };

  // An output of any type, and one of a floating-point type.
  ir::View Out(std::string_view role, const View& view, const Shape& shape, const Sharing& sharing);
  ir::View Out(std::string_view role, const View& view, const Shape& shape) {
    return Out(role, view, shape, {});
  }
  ir::View FloatsOut(std::string_view role, const View& view, const Shape& shape,
                     bool interleaves = false);

  // Nothing if it is left out. One that accumulates gets a stand-in of its arithmetic type, or of
  // the type that holds both its own and `computed`.
  std::optional<ir::View> GradientOut(std::string_view role, const Gradient& gradient,
                                      const Shape& shape, const Sharing& sharing,
                                      std::optional<DType> computed = std::nullopt);
  std::optional<ir::View> GradientOut(std::string_view role, const Gradient& gradient,
                                      const Shape& shape) {
    return GradientOut(role, gradient, shape, {});
  }

  // ---- Scratch ----

  ir::View New(DType dtype, const Shape& shape);
  ir::View NewLike(const ir::View& view,
                   DType dtype);  // With its axes in the same order in memory.

  // An input as `dtype`, as `dtype` and packed, or in another shape: itself, or a copy.
  ir::View As(DType dtype, const ir::View& input);
  ir::View PackedAs(DType dtype, const ir::View& input);
  ir::View Reshaped(const ir::View& input, const Shape& shape);

  // The same for an output: itself, or a stand-in.
  ir::View WrittenAs(DType dtype, const ir::View& output);
  ir::View WrittenPackedAs(DType dtype, const ir::View& output);
  ir::View WrittenReshaped(const ir::View& output, const Shape& shape);

  // ---- Work ----

  ir::Map NewMap(DType arithmetic, const Shape& domain) const {
    return {ir::Formula(name_, arithmetic, domain)};
  }

  void Run(ir::Op&& op) const { engine_.Run(std::move(op)); }
  void Copy(const ir::View& destination, const ir::View& source) const {
    Run({ir::Copy{name_, destination, source}});
  }
  void Fill(const ir::View& destination, Scalar value) const;

  // As ops::Reduce. kMean is a sum with a divisor.
  void Reduce(ir::Reduce::Kind kind, Expr value, const ir::View& output, int64_t divisor = 1);
  void Sum(const ir::View& input, const ir::View& output);

  // As ops::SearchSorted, for views of one rank.
  void SearchSorted(const ir::View& sorted, const ir::View& values, const ir::View& counts,
                    bool counts_equal);

  // Reports a fault for each of the indices that is not one of `limit`.
  void CheckIndices(const ir::View& indices, int64_t limit, ir::Fault::Kind fault);

  // Runs make_op(result) and adds `bias`, which broadcasts to `y`.
  void RunWithBias(DType operands, const std::function<ir::Op(const ir::View&)>& make_op,
                   const std::optional<ir::View>& bias, const ir::View& y);

  // Runs `op`, which writes the scratch `result` and nothing else, and then the epilogue: as
  // one op if they can be.
  void RunWithEpilogue(ir::Op&& op, const ir::View& result, const Epilogue& epilogue) const;

  // Checks a Map of a user's, and runs it.
  void RunFormula(ir::Map&& map) const;

  // Copies or adds the stand-ins to their outputs.
  void Finish();

 private:
  struct StandIn {
    ir::View output;
    ir::View written;
    bool accumulates;
  };

  void RequireOutput(std::string_view role, const ir::View& view, const Shape& shape) const;
  ir::View StandInFor(const ir::View& output, const ir::View& written);

  ir::Engine& engine_;
  std::string_view name_;
  std::vector<View> operands_;
  std::vector<ir::BlockHandle> scratch_;
  std::vector<StandIn> stand_ins_;
};

}  // namespace cleat::ops
#pragma GCC visibility pop
