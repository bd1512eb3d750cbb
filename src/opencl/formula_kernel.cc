#include "opencl/formula_kernel.h"

#include <algorithm>
#include <limits>

#include "base/arithmetic.h"
#include "base/text.h"

namespace cleat::internal::opencl {
namespace {

constexpr int64_t kVectorWidth = 4;

// Whether each group of four elements is either one repeated element or an aligned vector.
bool SuitsVectors(const View& view) {
  const int last = view.rank() - 1;
  if (view.shape[last] % kVectorWidth != 0 || view.strides[last] > 1) return false;
  const auto is_aligned = [](int64_t elements) { return elements % kVectorWidth == 0; };
  return view.strides[last] == 0 ||
         (is_aligned(view.offset) &&
          std::all_of(view.strides.begin(), view.strides.end() - 1, is_aligned));
}

// Even, so that the struct has no padding, and never zero, which C forbids.
size_t ScalarSlots(const Formula& formula) { return RoundUp(formula.scalars.size() + 1, 2); }

}  // namespace

FormulaKernel::FormulaKernel(const Formula& formula, std::span<const View* const> outputs,
                             bool allow_vectors)
    : formula_(formula) {
  for (const View& input : formula.inputs) operands_.push_back(&input);
  operands_.append(outputs);

  // Half of uint's range, which leaves room for the work-items past the end.
  constexpr int64_t kMaxShortIndex = std::numeric_limits<int32_t>::max();
  needs_long_index_ = formula.domain.count() > kMaxShortIndex;
  for (const View* operand : operands_) {
    allow_vectors = allow_vectors && SuitsVectors(*operand);
    needs_long_index_ |= operand->offset + operand->Extent() > kMaxShortIndex;
  }
  if (allow_vectors) width_ = kVectorWidth;
}

bool FormulaKernel::IsVector(const View& operand) const {
  return width_ > 1 && operand.strides[operand.rank() - 1] == 1;
}

std::string FormulaKernel::Key(char kind) const {
  std::string key(24 + 2 * operands_.size() + sizeof(Node) * formula_.nodes.size(), '\0');
  char* end = key.data();
  const auto add = [&](auto value) {
    end = std::copy_n(reinterpret_cast<const char*>(&value), sizeof value, end);
  };
  add(kind);
  add(formula_.arithmetic);
  add(static_cast<uint8_t>(formula_.domain.rank()));
  add(static_cast<uint8_t>(width_));
  add(needs_long_index_);
  add(static_cast<uint16_t>(operands_.size()));
  for (const View* operand : operands_) {
    add(operand->dtype);
    add(IsVector(*operand));
  }
  add(static_cast<uint16_t>(formula_.nodes.size()));
  for (const Node& node : formula_.nodes) {
    add(node.primitive);
    add(node.operands);
  }
  key.resize(end - key.data());
  return key;
}

std::string FormulaKernel::Value(const Node& node) const {
  const NodeId leaf = node.operands[0];
  if (node.primitive == Primitive::kInput) {
    const View& input = *operands_[leaf];
    return fmt::format("(vec)(load_{}({}, buffer{}, at[{}]))", input.dtype,
                       IsVector(input) ? "4" : "", leaf, leaf);
  }
  if (node.primitive == Primitive::kScalar) return fmt::format("(vec)(arguments.scalar[{}])", leaf);
  if (node.primitive == Primitive::kUniform) {
    return fmt::format("uniform(random_state, {}, element)", leaf);
  }
  const PrimitiveInfo info = InfoOf(node.primitive);
  std::vector<std::string> operands(info.arity);
  for (int i = 0; i < info.arity; ++i) operands[i] = fmt::format("v{}", node.operands[i]);
  return fmt::format("op_{}({})", info.name, Join(operands, ", "));
}

ProgramSource FormulaKernel::Source(const Backend& backend, std::string_view name) const {
  std::string buffers;
  for (size_t j = 0; j < operands_.size(); ++j)
    buffers += fmt::format("__global void* buffer{}, ", j);
  std::string compute;
  for (size_t id = 0; id < formula_.nodes.size(); ++id) {
    compute += fmt::format(" \\\n  const vec v{} = {};", id, Value(formula_.nodes[id]));
  }
  ProgramSource source =
      backend.NewProgram(fmt::format("{} ({})", formula_.name, name), formula_.arithmetic);
  source.Define("RANK", formula_.domain.rank());
  source.Define("OPERANDS", operands_.size());
  source.Define("SCALARS", ScalarSlots(formula_));
  source.Define("INDEX", needs_long_index_ ? "ulong" : "uint");
  source.Define("WIDTH", width_);
  source.Define("BUFFERS", buffers);
  source.Define("COMPUTE", compute);
  source.Include({"formula.cl"});
  return source;
}

std::string FormulaKernel::StoreStatement(size_t index, NodeId node) const {
  const size_t j = formula_.inputs.size() + index;
  return fmt::format(" \\\n  store_{}({}, buffer{}, at[{}], v{});", operands_[j]->dtype,
                     width_ > 1 ? "4" : "", j, j, node);
}

KernelCall FormulaKernel::Call(CompiledKernel& kernel) const {
  KernelCall call(kernel);
  for (const View* operand : operands_) call.With(*operand);

  ArgumentBytes arguments;
  const auto append = [&](const int64_t* begin, const int64_t* end) {
    arguments.append(std::as_bytes(std::span(begin, end)));
  };
  append(formula_.domain.begin(), formula_.domain.end());
  for (const View* operand : operands_) append(&operand->offset, &operand->offset + 1);
  for (const View* operand : operands_) append(operand->strides.begin(), operand->strides.end());
  for (size_t i = 0; i < ScalarSlots(formula_); ++i) {
    AppendScalar(arguments, formula_.arithmetic,
                 i < formula_.scalars.size() ? formula_.scalars[i] : 0);
  }
  call.WithBytes(arguments);
  return call;
}

}  // namespace cleat::internal::opencl
