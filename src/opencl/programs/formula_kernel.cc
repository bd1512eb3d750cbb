#include "opencl/programs/formula_kernel.h"

#include <absl/container/inlined_vector.h>

#include <algorithm>
#include <bit>
#include <limits>

namespace cleat::internal::opencl {
namespace {

// Half of uint's range, which leaves room for the work-items past the end.
constexpr int64_t kMaxShortIndex = std::numeric_limits<int32_t>::max();

std::string Suffix(int64_t width) { return width > 1 ? std::to_string(width) : ""; }

int64_t BitsOf(Scalar value, DType type) {
  if (type == DType::kF32) return std::bit_cast<uint32_t>(value.As<float>());
  return type == DType::kF64 ? std::bit_cast<int64_t>(value.real) : value.integer;
}

absl::InlinedVector<const View*, 4> OutputsOf(const Map& map) {
  absl::InlinedVector<const View*, 4> outputs;
  for (const Map::Output& output : map.outputs) outputs.push_back(&output.view);
  return outputs;
}

// Never zero, which C forbids.
size_t ScalarSlots(const Formula& formula) { return std::max<size_t>(formula.scalars.size(), 1); }

}  // namespace

bool SuitsVectors(const View& view) {
  const int last = view.rank() - 1;
  if (view.shape[last] % kVectorWidth != 0 || view.strides[last] > 1) return false;
  const auto is_aligned = [](int64_t elements) { return elements % kVectorWidth == 0; };
  return view.strides[last] == 0 ||
         (is_aligned(view.offset) &&
          std::all_of(view.strides.begin(), view.strides.end() - 1, is_aligned));
}

void DefineWidth(ProgramSource& source, int64_t width) {
  source.Define("WIDTH", width);
  source.Define("VEC", Suffix(width));
}

FormulaKernel::FormulaKernel(const Formula& formula, std::span<const View* const> outputs,
                             bool allow_vectors)
    : formula_(formula) {
  for (const View& input : formula.inputs) operands_.push_back(&input);
  operands_.insert(operands_.end(), outputs.begin(), outputs.end());

  needs_long_index_ = formula.domain.count() > kMaxShortIndex;
  for (const View* operand : operands_) {
    allow_vectors = allow_vectors && SuitsVectors(*operand);
    Reach(*operand);
  }
  if (allow_vectors) width_ = kVectorWidth;
}

FormulaKernel::FormulaKernel(const Map& map, bool allow_vectors)
    : FormulaKernel(map.formula, OutputsOf(map), allow_vectors) {}

void FormulaKernel::Reach(const View& view) {
  needs_long_index_ |= view.offset + view.Extent() > kMaxShortIndex;
}

bool FormulaKernel::IsVector(const View& operand) const {
  return width_ > 1 && operand.strides[operand.rank() - 1] == 1;
}

size_t FormulaKernel::BufferNumber(size_t operand) const {
  if (!shares_buffers_) return operand;
  return std::ranges::find(operands_, operands_[operand]->block, &View::block) - operands_.begin();
}

std::string FormulaKernel::Key(char kind, std::span<const Map::Output> outputs) const {
  std::string key(24 + 8 * operands_.size() + sizeof(uint64_t) * formula_.nodes.size(), '\0');
  char* end = key.data();
  const auto add = [&](auto value) {
    end = std::copy_n(reinterpret_cast<const char*>(&value), sizeof value, end);
  };
  add(kind);
  add(static_cast<uint8_t>(formula_.domain.rank()));
  add(static_cast<uint8_t>(width_));
  add(needs_long_index_);
  add(static_cast<uint16_t>(operands_.size()));
  for (size_t j = 0; j < operands_.size(); ++j) {
    add(operands_[j]->dtype);
    add(IsVector(*operands_[j]));
    add(static_cast<uint8_t>(BufferNumber(j)));
  }
  add(static_cast<uint16_t>(formula_.nodes.size()));
  for (const Node& node : formula_.nodes) add(node.Code());
  for (const Map::Output& output : outputs) add(output.node);
  key.resize(end - key.data());
  return key;
}

std::string FormulaKernel::Value(const Node& node) const {
  using enum Primitive;
  const NodeId first = node.operands[0];
  const std::string_view type = ClTypeName(node.type);
  if (node.primitive == kInput) {
    const View& input = *operands_[first];
    return fmt::format("LOAD({}, {}, {}, buffer{}, at[{}])", input.dtype, type,
                       IsVector(input) ? "VEC" : "", BufferNumber(first), first);
  }
  if (node.primitive == kScalar) return fmt::format("scalar_{}(arguments.scalar[{}])", type, first);
  if (node.primitive == kPosition) return "POSITION";
  if (node.primitive == kUniform) return fmt::format("uniform_{}({})", type, first);
  if (node.primitive == kAccumulator) return "accumulator";
  if (node.primitive == kConvert) {
    return fmt::format("UNPACK({}, {}, VEC, PACK({}, {}, VEC, v{}))", node.via, type, node.via,
                       ClTypeName(formula_.nodes[first].type), first);
  }
  const bool differs =
      !IsFloating(node.type) && (node.primitive == kAbs || node.primitive == kDivide ||
                                 node.primitive == kModulo || node.primitive == kPower);
  std::string call = fmt::format("op_{}{}({}{}", differs ? "integer_" : "",
                                 InfoOf(node.primitive).name, type, Suffix(width_));
  for (const NodeId source : node.sources()) call += fmt::format(", v{}", source);
  return call + ")";
}

std::string FormulaKernel::Statements(const std::function<bool(const View&)>& is_preloaded) const {
  std::string statements;
  for (size_t id = 0; id < formula_.nodes.size(); ++id) {
    const Node& node = formula_.nodes[id];
    const std::string_view type = ClTypeName(node.type);
    const NodeId first = node.operands[0];
    const std::string value =
        node.primitive == Primitive::kInput && is_preloaded && is_preloaded(*operands_[first])
            ? fmt::format("UNPACK({}, {}, {}, (preloaded).input{})", operands_[first]->dtype, type,
                          IsVector(*operands_[first]) ? "VEC" : "", first)
            : Value(node);
    statements += fmt::format(" \\\n  const {}{} v{} = {};", type, Suffix(width_), id, value);
  }
  return statements;
}

std::string FormulaKernel::ForEachBuffer(std::string_view pattern) const {
  std::string text;
  for (size_t j = 0; j < operands_.size(); ++j) {
    if (BufferNumber(j) == j) text += fmt::format(fmt::runtime(pattern), j);
  }
  return text;
}

ProgramSource FormulaKernel::Source(const Backend& backend, std::string_view name,
                                    std::optional<DType> real) const {
  ProgramSource source = backend.NewProgram(fmt::format("{} ({})", formula_.name, name),
                                            real.value_or(formula_.nodes.back().type));
  DefineWidth(source, width_);
  DefineIn(source, backend);
  source.Include({"programs/formula.cl"});
  return source;
}

void FormulaKernel::DefineIn(ProgramSource& source, const Backend& backend) const {
  for (const Node& node : formula_.nodes) {
    for (const DType type : {node.type, node.via}) {
      RequireTypeSupported(formula_.name, type, backend.device);
    }
  }
  source.Define("RANK", formula_.domain.rank());
  source.Define("OPERANDS", operands_.size());
  source.Define("SCALARS", ScalarSlots(formula_));
  source.Define("INDEX", needs_long_index_ ? "ulong" : "uint");
  source.Define("BUFFERS", ForEachBuffer("__global void* buffer{}, "));
  source.Define("BUFFER_NAMES", ForEachBuffer("buffer{}, "));
  source.Define("COMPUTE", Statements(/*is_preloaded=*/nullptr));
  source.Include({"programs/arguments.cl"});
}

std::string FormulaKernel::StoreStatements(std::span<const Map::Output> outputs) const {
  std::string statements;
  size_t j = formula_.inputs.size();
  for (const auto& [view, node] : outputs) {
    statements += fmt::format(" \\\n  STORE({}, {}, VEC, buffer{}, at[{}], v{});", view.dtype,
                              ClTypeName(formula_.nodes[node].type), BufferNumber(j), j, node);
    ++j;
  }
  return statements;
}

void FormulaKernel::DefinePreloading(ProgramSource& source,
                                     const std::function<bool(const View&)>& is_preloaded) const {
  std::string uses;
  for (size_t j = 0; j < formula_.inputs.size(); ++j) {
    const View& input = *operands_[j];
    if (!is_preloaded(input)) continue;
    uses += fmt::format(" use(input{0}, {1}, {2}, buffer{3}, at[{0}])", j, input.dtype,
                        IsVector(input) ? "VEC" : "", BufferNumber(j));
  }
  source.Define("PRELOADS", !uses.empty());
  source.Define("FOR_EACH_PRELOADED(use)", uses);
  source.Define("COMPUTE_FROM(preloaded)", Statements(is_preloaded));
}

ArgumentWords FormulaKernel::Words() const {
  ArgumentWords words;
  const auto append = [&](const Shape& list) {
    words.insert(words.end(), list.begin(), list.end());
  };
  append(formula_.domain);
  for (const View* operand : operands_) words.push_back(operand->offset);
  for (const View* operand : operands_) append(operand->strides);
  const size_t first_scalar = words.size();
  for (size_t i = 0; i < ScalarSlots(formula_); ++i) words.push_back(0);
  for (const Node& node : formula_.nodes) {
    if (node.primitive != Primitive::kScalar) continue;
    words[first_scalar + node.operands[0]] = BitsOf(formula_.scalars[node.operands[0]], node.type);
  }
  return words;
}

KernelCall FormulaKernel::Call(CompiledKernel& kernel) const {
  KernelCall call(kernel);
  AppendTo(call);
  return call;
}

void FormulaKernel::AppendTo(KernelCall& call) const {
  for (size_t j = 0; j < operands_.size(); ++j) {
    if (BufferNumber(j) == j) call.With(*operands_[j]);
  }
  const ArgumentWords words = Words();
  call.WithBytes(std::as_bytes(std::span(words.begin(), words.end())));
}

}  // namespace cleat::internal::opencl
