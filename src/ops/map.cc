#include <absl/container/inlined_vector.h>

#include <algorithm>
#include <tuple>

#include "device/recorder.h"
#include "ir/elements.h"
#include "ir/fuse.h"
#include "ops/call.h"

struct cleat::internal::FormulaState {
  static FormulaState& Of(ops::Formula& formula) {
    Require(formula.state_ != nullptr, "Formula: it has been moved from");
    return *formula.state_;
  }

  View Hold(const ops::View& view) {
    const View held = ops::Given("Formula", "view", view);
    blocks.push_back(held.block->shared_from_this());
    return held;
  }

  Map map;
  absl::InlinedVector<BlockHandle, 4> blocks = {};
};

namespace cleat::ops {
namespace {

constexpr std::string_view kName = "Formula";
constexpr int kMostUniforms = 1 << (63 - ir::Random::kStreamShift);

Expr ConstantToStore(ir::Formula& formula, Scalar value, DType storage) {
  return formula.Constant(ForStorage(value, storage), ArithmeticFor(storage));
}

void Check(const Call& call, ir::Map& map) {
  const std::string_view name = map.formula.name = call.name();
  call.RequireRunnable(map.formula);
  for (const ir::Map::Output& output : map.outputs) call.RequireOwn(output.view);
  Require(!map.outputs.empty(), "{}: the formula stores nothing", name);
  const auto fits = [](const ir::Map& each) {
    return each.formula.FitsInAKernel(each.outputs.size(), std::max(each.formula.domain.rank(), 1));
  };
  if (map.HasUnusedNodes()) map.Prune();
  if (fits(map)) return;
  ir::Map simple = map;
  SimplifyAxes(simple);
  Require<Unsupported>(fits(simple),
                       "{}: {} inputs, {} stores and {} numbers over {} axes are too many for one "
                       "formula; split it",
                       name, map.formula.inputs.size(), map.outputs.size(),
                       map.formula.scalars.size(), simple.formula.domain.rank());
}

// Whether none writes what another uses, so that their order does not matter.
bool AreIndependent(std::vector<ir::Op>& maps) {
  using Range = std::tuple<const ir::BlockImpl*, int64_t, int64_t, const ir::Op*>;
  std::vector<Range> reads;
  std::vector<Range> writes;
  for (ir::Op& map : maps) {
    std::get<ir::Map>(map.value).Visit([&](const ir::View& view, ir::Access access) {
      const auto [begin, end] = view.ByteRange();
      if (begin == end) return;
      (access == ir::Access::kRead ? reads : writes).emplace_back(view.block, begin, end, &map);
    });
  }
  std::ranges::sort(writes);
  const auto meet = [](const Range& a, const Range& b) {
    return std::get<0>(a) == std::get<0>(b) && std::get<1>(a) < std::get<2>(b) &&
           std::get<1>(b) < std::get<2>(a);
  };
  if (std::ranges::adjacent_find(writes, meet) != writes.end()) return false;
  return std::ranges::none_of(reads, [&](const Range& read) {
    auto write =
        std::ranges::lower_bound(writes, Range{std::get<0>(read), std::get<2>(read), 0, nullptr});
    while (write != writes.begin() && meet(*--write, read)) {
      if (std::get<3>(*write) != std::get<3>(read)) return true;
    }
    return false;
  });
}

}  // namespace

Scalar ForStorage(Scalar value, DType storage) {
  if (value.is_integer) return value;
  return IsFloating(storage) ? Scalar(RoundedTo(storage, value.real))
                             : Scalar(ir::ToInteger(value.real, storage));
}

Formula::Formula(const Shape& shape)
    : state_(new ir::FormulaState{{ir::Formula(kName, DType::kF32, shape)}}) {
  shape.count();  // Refuses negative sizes.
}

Formula::Formula(const Formula& other)
    : state_(other.state_ ? std::make_unique<ir::FormulaState>(*other.state_) : nullptr) {}

Formula::Formula(Formula&& other) noexcept = default;

Formula& Formula::operator=(Formula other) noexcept {
  state_.swap(other.state_);
  return *this;
}

Formula::~Formula() = default;

ir::Map& MapOf(Formula& formula) { return ir::FormulaState::Of(formula).map; }

Expr Formula::Input(const View& view) { return Input(view, ArithmeticOf(view.dtype())); }

Expr Formula::Input(const View& view, DType type) {
  ir::RequireLoadable(kName, view.dtype(), type);
  return MapOf(*this).formula.Input(ir::FormulaState::Of(*this).Hold(view), type);
}

Expr Formula::Constant(Scalar value, DType type) {
  ir::RequireLoadable(kName, value.is_integer ? DType::kI64 : DType::kF64, type);
  return MapOf(*this).formula.Constant(value, type);
}

Expr Formula::Position() { return MapOf(*this).formula.Position(); }

Expr Formula::Uniform(DType type) {
  ir::RequireLoadable(kName, DType::kF32, type);
  ir::Formula& formula = MapOf(*this).formula;
  Require<Unsupported>(formula.uniforms < kMostUniforms, "{}: takes at most {} uniforms", kName,
                       kMostUniforms);
  return formula.Uniform(type);
}

Expr Formula::RandomBits() {
  Require<Unsupported>(MapOf(*this).formula.uniforms + 3 <= kMostUniforms,
                       "{}: takes at most {} uniforms", kName, kMostUniforms);
  return ops::RandomBits(MapOf(*this).formula);
}

void Formula::Store(const View& view, Term value) {
  ir::Map& map = MapOf(*this);
  const ir::View output = ir::FormulaState::Of(*this).Hold(view);
  Require(output.shape == map.formula.domain, "{}: the output must have shape {}, got {}", kName,
          map.formula.domain, output.shape);
  if (value.is_number) value.expr = ConstantToStore(map.formula, value.number, output.dtype);
  Require(value.expr.formula == &map.formula, "{}: stores only its own values", kName);
  map.Store(output, value.expr);
}

void Call::Fill(const ir::View& destination, Scalar value) const {
  ir::Map map = NewMap(ArithmeticFor(destination.dtype), destination.shape);
  map.Store(destination, ConstantToStore(map.formula, value, destination.dtype));
  Run({std::move(map)});
}

void Call::RunFormula(ir::Map&& map) const {
  Check(*this, map);
  if (map.formula.uniforms == 0) return Run({std::move(map)});
  std::optional<RandState>& own = ThreadContext::Current().rand_state;
  if (!own) return Run({ir::Random{std::move(map), engine_.RandomState()}});
  if (engine_.IsRecording() && !ir::Recorder::Current()->is_of_routine)
    engine_.RequireNotRecording("Drawing from the thread's own state");
  Run({ir::Random{std::move(map), std::nullopt, {own->seed, own->draws++}}});
}

void Call::RunWithEpilogue(ir::Op&& op, const ir::View& result, const Epilogue& epilogue) const {
  Require(static_cast<bool>(epilogue), "{}: the epilogue is empty", name_);
  Formula formula(result.shape);
  MapOf(formula).formula.is_pending_epilogue = true;
  epilogue(formula, MapOf(formula).formula.Input(result, result.dtype));
  ir::Map& map = MapOf(formula);
  map.formula.is_pending_epilogue = false;
  Check(*this, map);
  const ir::Op rest{map};
  Validate(op);
  Validate(rest);
  // A sequence fuses them itself, and keeps `result` for as long as the op points at it.
  if (map.formula.uniforms == 0 && !engine_.IsRecording()) {
    const auto is_private = [&](const ir::BlockImpl* block) { return block == result.block; };
    if (std::optional<ir::Op> both = Fuse(op, rest, is_private)) return Run(*std::move(both));
  }
  Run(std::move(op));
  RunFormula(std::move(map));
}

void Map(const Target& target, Formula formula) {
  Call(target, "Map").RunFormula(std::move(MapOf(formula)));
}

void Map(const Target& target, std::vector<Formula> formulas) {
  const Call call(target, "Map");
  std::vector<ir::Op> maps;
  maps.reserve(formulas.size());
  for (Formula& formula : formulas) {
    Check(call, MapOf(formula));
    ir::Validate(maps.emplace_back(ir::Op{std::move(MapOf(formula))}));
  }
  // A sequence makes its own batches, once it has fused each Map with its neighbours.
  const bool batches = !call.engine().IsRecording() && AreIndependent(maps);
  std::vector<ir::MapBatch> kinds;
  for (ir::Op& map : maps) {
    std::optional<ir::Map> member = batches ? ir::AsBatchMember(map) : std::nullopt;
    if (!member) {
      call.RunFormula(std::get<ir::Map>(std::move(map.value)));
      continue;
    }
    const auto kind = std::ranges::find_if(
        kinds, [&](const ir::MapBatch& batch) { return HaveOneFormula(batch.maps[0], *member); });
    (kind != kinds.end() ? *kind : kinds.emplace_back(ir::MapBatch{call.name(), {}}))
        .maps.push_back(*std::move(member));
  }
  for (ir::MapBatch& batch : kinds) call.Run({std::move(batch)});
}

}  // namespace cleat::ops
