// Turns a formula into the macros and arguments that cl/programs/formula.cl describes. Source
// depends on the formula's structure, the types and the rank, and never on a size or a value.
#pragma once

#include <absl/container/inlined_vector.h>

#include <string>

#include "opencl/programs/kernel_call.h"

namespace cleat::internal::opencl {

inline constexpr int64_t kVectorWidth = 4;

// Whether each group of four elements is either one repeated element or an aligned vector.
bool SuitsVectors(const View& view);

// Defines WIDTH and VEC.
void DefineWidth(ProgramSource& source, int64_t width);

using ArgumentWords = absl::InlinedVector<int64_t, 32>;

class FormulaKernel {
 public:
  // The operands are the formula's inputs and then `outputs`, all of the domain's shape.
  FormulaKernel(const Formula& formula, std::span<const View* const> outputs, bool allow_vectors);
  FormulaKernel(const Map& map, bool allow_vectors);

  int64_t width() const { return width_; }

  // Makes the kernel's indices wide enough for a view that is not an operand.
  void Reach(const View& view);

  // Passes a block once, however many operands lie in it. The source then depends on which do.
  void ShareBuffers() { shares_buffers_ = true; }

  // Equal for formulas that generate the same source.
  std::string Key(char kind, std::span<const Map::Output> outputs = {}) const;

  // The program up to and including programs/formula.cl. REAL is `real`, or the last node's type.
  ProgramSource Source(const Backend& backend, std::string_view name,
                       std::optional<DType> real = std::nullopt) const;

  // The part of that which differs between formulas of one width, up to programs/arguments.cl.
  void DefineIn(ProgramSource& source, const Backend& backend) const;

  // Repeats `pattern`, in which {} stands for the number of a buffer.
  std::string ForEachBuffer(std::string_view pattern) const;

  // Statements that store each output's node.
  std::string StoreStatements(std::span<const Map::Output> outputs) const;

  // For a kernel that loads some inputs well before it computes. FOR_EACH_PRELOADED(use) gives
  // use(field, S, N, buffer, i) for each, and COMPUTE_FROM(preloaded) takes their bits from those
  // fields. PRELOADS says whether there are any.
  void DefinePreloading(ProgramSource& source,
                        const std::function<bool(const View&)>& is_preloaded) const;

  std::span<const View* const> operands() const { return {operands_.begin(), operands_.end()}; }

  // The fields of `arguments`, in order.
  ArgumentWords Words() const;

  // A call with BUFFERS and `arguments` set.
  KernelCall Call(CompiledKernel& kernel) const;
  void AppendTo(KernelCall& call) const;

 private:
  bool IsVector(const View& operand) const;
  size_t BufferNumber(size_t operand) const;
  std::string Value(const Node& node) const;
  std::string Statements(const std::function<bool(const View&)>& is_preloaded) const;

  const Formula& formula_;
  absl::InlinedVector<const View*, 8> operands_;
  int64_t width_ = 1;
  bool needs_long_index_ = false;
  bool shares_buffers_ = false;
};

}  // namespace cleat::internal::opencl
