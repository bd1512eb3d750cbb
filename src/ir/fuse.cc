#include "ir/fuse.h"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

namespace cleat::internal {
namespace {

constexpr size_t kMaxNodes = 256;

bool TakesEpilogue(const Op& op) { return EpilogueOf(const_cast<Op&>(op)) != nullptr; }

// The op's elementwise part. A Reduce gives a Map with no outputs, whose last node is the result.
std::optional<Map> MapOf(const Op& op) {
  if (const auto* map = std::get_if<Map>(&op.value)) return *map;
  if (const auto* random = std::get_if<Random>(&op.value)) return random->map;
  if (const auto* reduce = std::get_if<Reduce>(&op.value)) return Map{reduce->formula};
  if (const auto* gemm = std::get_if<Gemm>(&op.value); gemm && gemm->beta != 0) return std::nullopt;
  if (TakesEpilogue(op)) {
    return std::visit(
        [](const auto& value) -> std::optional<Map> {
          if constexpr (requires { value.Epilogue(); }) return value.Epilogue();
          return std::nullopt;
        },
        op.value);
  }
  const auto* copy = std::get_if<Copy>(&op.value);
  if (copy == nullptr || copy->has_indices() || MayOverlap(copy->destination, copy->source)) {
    return std::nullopt;
  }
  return ConversionMap(copy->name, copy->destination, copy->source);
}

// Whether the op has nothing but its elementwise part.
bool IsPlainMap(const Op& op) {
  return std::holds_alternative<Map>(op.value) || std::holds_alternative<Copy>(op.value);
}

bool FitsInAKernel(const Map& map, const Op& first) {
  const Formula& formula = map.formula;
  // A Reduce has an output all the same, and may gain an axis. A Gemm's epilogue gets three, and
  // a Conv's one more for the groups.
  const bool reduces = map.outputs.empty();
  const size_t rank = std::max(formula.domain.rank(), TakesEpilogue(first) ? 3 : 1) +
                      (reduces || std::holds_alternative<Conv>(first.value) ? 1 : 0);
  return rank <= Shape::kMaxRank && formula.nodes.size() <= kMaxNodes &&
         formula.FitsInAKernel(reduces ? 1 : map.outputs.size(), rank);
}

// An element may be written only by whoever reads it, and only in the elementwise part.
bool IsFreeOfRaces(Op& op) {
  const auto* random = std::get_if<Random>(&op.value);
  std::vector<std::pair<const View*, Access>> views;
  VisitViews(op, ViewVisitor([&](View& view, Access access) {
               if (random == nullptr || !random->state || &view != &*random->state)
                 views.emplace_back(&view, access);
             }));
  std::optional<Map>* epilogue = EpilogueOf(op);
  std::vector<const View*> in_epilogue;
  if (epilogue) (*epilogue)->Visit([&](View& view, Access) { in_epilogue.push_back(&view); });
  const auto is_elementwise = [&](const View* view) {
    return epilogue != nullptr ? std::ranges::count(in_epilogue, view) > 0
                               : !std::holds_alternative<Reduce>(op.value);
  };
  for (const auto& [written, access] : views) {
    if (access == Access::kRead) continue;
    for (const auto& [other, other_access] : views) {
      if (other == written || !MayOverlap(*written, *other)) continue;
      if (std::holds_alternative<Map>(op.value) && !Overlap(*written, *other)) continue;
      if (other_access == Access::kWrite || !AreIdentical(*written, *other) ||
          !is_elementwise(written) || !is_elementwise(other)) {
        return false;
      }
    }
  }
  return true;
}

// The Norm, making its own input, if `first` does nothing but add two matrices to give that.
std::optional<Op> WithSum(const Op& first, Norm norm) {
  const auto* map = std::get_if<Map>(&first.value);
  if (map == nullptr || norm.gradient || norm.addends) return std::nullopt;
  Map sum = *map;
  const Formula& formula = sum.formula;
  if (formula.nodes.size() != 3 || formula.inputs.size() != 2 || sum.outputs.size() != 1) {
    return std::nullopt;
  }
  const Node& last = formula.nodes[sum.outputs[0].node];
  const View made = sum.outputs[0].view;
  if (last.primitive != Primitive::kAdd || last.operands[0] == last.operands[1] ||
      last.type != norm.arithmetic() || made.block != norm.x.block ||
      made.count() != norm.x.count() || !IsWritable(norm.x) || !MoveOnto(sum, made, norm.x) ||
      std::ranges::any_of(formula.inputs, [](const View& each) { return each.strides[1] != 1; })) {
    return std::nullopt;
  }
  norm.addends = {formula.inputs[0], formula.inputs[1]};
  Op op{std::move(norm)};
  return IsFreeOfRaces(op) ? std::optional(std::move(op)) : std::nullopt;
}

// The Softmax, reading the narrower values, if `first` does nothing but widen those to give its
// own.
std::optional<Op> WithWidening(const Op& first, Softmax softmax, const IsPrivate& is_private) {
  std::optional<Map> map = AsPlainMap(first);
  if (!map || map->formula.nodes.size() != 1 || map->formula.inputs.size() != 1 ||
      map->outputs.size() != 1) {
    return std::nullopt;
  }
  const View wide = map->outputs[0].view;
  const View narrow = map->formula.inputs[0];
  // The order of the sums depends on how the rows lie.
  const bool lies_alike = narrow.strides == wide.strides && narrow.offset == wide.offset;
  if (SizeOf(narrow.dtype) != 2 || !IsFloating(narrow.dtype) || wide.dtype != DType::kF32 ||
      !lies_alike || wide.block != softmax.x.block || wide.block == softmax.y.block ||
      narrow.block == softmax.y.block || !is_private(wide.block) ||
      !MoveOnto(*map, wide, softmax.x)) {
    return std::nullopt;
  }
  softmax.x.block = narrow.block;
  softmax.x.dtype = narrow.dtype;
  return Op{softmax};
}

// The ChannelSums, followed by `second`, if that is a Map of its results.
std::optional<Op> WithSequel(ChannelSums sums, const Op& second) {
  const auto* map = std::get_if<Map>(&second.value);
  if (map == nullptr || sums.sequel || map->formula.domain != sums.first.shape ||
      map->formula.IsPositional())
    return std::nullopt;
  bool follows = false;
  bool races = false;
  sums.Visit([&](const View& own, Access access) {
    for (const Map::Output& output : map->outputs) races |= MayOverlap(own, output.view);
    for (const View& input : map->formula.inputs) {
      if (access == Access::kWrite && MayOverlap(own, input))
        (AreIdentical(own, input) ? follows : races) = true;
    }
  });
  // The kernel has arguments of its own, as one with an epilogue does.
  if (!follows || races || !map->formula.FitsInAKernel(map->outputs.size(), 1)) return std::nullopt;
  sums.sequel = *map;
  return Op{std::move(sums)};
}

// An op hands its results to its epilogue along the last axis, and has too few loads in flight to
// make up for operands that lie across that.
bool LiesAcross(Map consumer, const View& made) {
  constexpr int64_t kFewestElementsThatMatter = 1 << 16;
  const int last = made.rank() - 1;
  if (made.count() < kFewestElementsThatMatter || made.strides[last] != 1) return false;
  bool lies_across = false;
  consumer.Visit([&](const View& view, Access) { lies_across |= view.strides[last] > 1; });
  return lies_across;
}

class Pair {
 public:
  Pair(const Op& first, Map producer, const Op& second, Map consumer, const IsPrivate& is_private)
      : first_(first),
        second_(second),
        producer_(std::move(producer)),
        consumer_(std::move(consumer)),
        is_private_(is_private) {}

  std::optional<Op> Fuse() {
    if (!FindLinks() || !Align()) return std::nullopt;
    if (TakesEpilogue(first_) && LiesAcross(consumer_, producer_.outputs[0].view))
      return std::nullopt;
    std::optional<Map> merged = Merge();
    if (!merged || !FitsInAKernel(*merged, first_)) return std::nullopt;
    if (TakesEpilogue(first_) && !merged->formula.Has(Primitive::kAccumulator)) return std::nullopt;
    Op op = WithMap(*std::move(merged));
    return IsFreeOfRaces(op) ? std::optional(std::move(op)) : std::nullopt;
  }

 private:
  // Which output each of the consumer's inputs comes from.
  bool FindLinks() {
    for (const View& input : consumer_.formula.inputs) {
      std::optional<size_t>& link = links_.emplace_back();
      for (size_t i = 0; i < producer_.outputs.size(); ++i) {
        if (!MayOverlap(producer_.outputs[i].view, input)) continue;
        if (link) return false;
        link = i;
      }
    }
    return true;
  }

  // Brings the two to one domain.
  bool Align() {
    const auto link = std::find_if(links_.begin(), links_.end(),
                                   [](const auto& each) { return each.has_value(); });
    if (link == links_.end()) return AlignSiblings();
    const View made = producer_.outputs[**link].view;
    const View seen = consumer_.formula.inputs[link - links_.begin()];
    const bool is_one_to_one = seen.count() == made.count() && IsWritable(seen);

    if (!is_one_to_one || consumer_.outputs.empty()) {
      // The producer has nowhere to store, so it can only be dissolved into the consumer.
      const bool is_wanted =
          std::any_of(producer_.outputs.begin(), producer_.outputs.end(),
                      [&](const Map::Output& output) { return !is_private_(output.view.block); });
      const bool repeats = !IsWritable(seen) && made.count() > 1;
      if (is_wanted || !IsPlainMap(first_) || (repeats && !IsCheap(producer_.formula)))
        return false;
      return AreIdentical(made, seen) || MoveOnto(producer_, made, seen);
    }
    return AreIdentical(made, seen) || (IsPlainMap(first_) && MoveOnto(producer_, made, seen)) ||
           MoveOnto(consumer_, seen, made);
  }

  // Neither feeds the other. One launch still pays if they share a load, or have next to no work.
  bool AlignSiblings() {
    if (!IsPlainMap(first_) || !IsPlainMap(second_)) return false;
    if (producer_.formula.domain.count() == 1 && consumer_.formula.domain.count() == 1) {
      for (Map* map : {&producer_, &consumer_}) {
        map->Visit([](View& view, Access) { view.shape = view.strides = {}; });
        map->formula.domain = {};
      }
      return true;
    }
    for (const View& own : producer_.formula.inputs) {
      for (const View& other : consumer_.formula.inputs) {
        if (IsWritable(own) && AreIdentical(own, other)) return true;
      }
    }
    return false;
  }

  std::optional<Map> Merge() const {
    Map merged = producer_;
    Formula& formula = merged.formula;
    formula.uniforms += consumer_.formula.uniforms;  // At most one of them has any.
    std::vector<NodeId> ids;
    for (Node node : consumer_.formula.nodes) {
      const NodeId leaf = node.operands[0];
      if (node.primitive == Primitive::kScalar) {
        ids.push_back(formula.Constant(consumer_.formula.scalars[leaf], node.type).node);
      } else if (node.primitive != Primitive::kInput) {
        for (size_t i = 0; i < node.sources().size(); ++i) node.operands[i] = ids[node.operands[i]];
        ids.push_back(formula.Append(node).node);
      } else if (!links_[leaf]) {
        ids.push_back(SharedInput(formula, consumer_.formula.inputs[leaf], node.type));
      } else {
        const Map::Output& stored = producer_.outputs[*links_[leaf]];
        if (!AreIdentical(stored.view, consumer_.formula.inputs[leaf])) return std::nullopt;
        ids.push_back(Convert({&formula, stored.node}, stored.view.dtype, node.type).node);
      }
    }

    std::erase_if(merged.outputs, [&](const Map::Output& output) {
      return is_private_(output.view.block) ||
             std::any_of(consumer_.outputs.begin(), consumer_.outputs.end(),
                         [&](const auto& later) { return AreIdentical(later.view, output.view); });
    });
    for (const auto& [view, node] : consumer_.outputs) merged.outputs.push_back({view, ids[node]});
    consumer_.outputs.empty() ? formula.Prune(std::array{&ids.back()}) : merged.Prune();
    return merged;
  }

  static NodeId SharedInput(Formula& formula, const View& view, DType type) {
    for (size_t id = 0; id < formula.nodes.size(); ++id) {
      const Node& node = formula.nodes[id];
      if (node.primitive == Primitive::kInput && node.type == type &&
          AreIdentical(formula.inputs[node.operands[0]], view)) {
        return static_cast<NodeId>(id);
      }
    }
    return formula.Input(view, type).node;
  }

  Op WithMap(Map map) const {
    Op op = IsPlainMap(first_) ? second_ : first_;
    if (auto* random = std::get_if<Random>(&op.value)) {
      random->map = std::move(map);
    } else if (std::optional<Map>* epilogue = EpilogueOf(op)) {
      *epilogue = std::move(map);
    } else if (auto* reduce = std::get_if<Reduce>(&op.value)) {
      reduce->across = ReadsAcrossOutputs(*reduce);
      reduce->formula = std::move(map.formula);
    } else {
      op.value = std::move(map);
    }
    return op;
  }

  const Op& first_;
  const Op& second_;
  Map producer_;
  Map consumer_;
  const IsPrivate& is_private_;
  std::vector<std::optional<size_t>> links_;
};

}  // namespace

std::optional<Map> AsPlainMap(const Op& op) { return IsPlainMap(op) ? MapOf(op) : std::nullopt; }

bool OnlyMoves(const Op& op) {
  const auto* copy = std::get_if<Copy>(&op.value);
  return copy != nullptr && copy->destination.dtype == copy->source.dtype;
}

bool KeepsBits(const Op& op) {
  if (!OnlyMoves(op)) return false;
  const Copy& copy = std::get<Copy>(op.value);
  return copy.IsPlain() || SizeOf(copy.source.dtype) >= 4;
}

Map MovingBits(const Map& copy) {
  View to = copy.outputs[0].view;
  View from = copy.formula.inputs[0];
  constexpr std::array kUnits = {DType::kU8, DType::kI16, DType::kI32, DType::kI64};
  to.dtype = from.dtype = kUnits[std::countr_zero(SizeOf(to.dtype))];
  return ConversionMap(copy.formula.name, to, from);
}

bool IsCheap(const Formula& formula, size_t most_nodes) {
  const auto is_slow = [](const Node& node) {
    return node.primitive == Primitive::kDivide || !InfoOf(node.primitive).Accepts(DType::kI64) ||
           node.primitive == Primitive::kPower;
  };
  return formula.nodes.size() <= most_nodes &&
         std::none_of(formula.nodes.begin(), formula.nodes.end(), is_slow);
}

bool MoveOnto(Map& map, View pivot, const View& seen) {
  if (map.formula.IsPositional()) return false;
  Map moved = map;
  std::vector<View*> views = {&pivot};
  moved.Visit([&](View& view, Access) { views.push_back(&view); });
  if (!FollowView(views, seen)) return false;
  moved.formula.domain = seen.shape;
  map = std::move(moved);
  return true;
}

std::optional<Op> Fuse(const Op& first, const Op& second, const IsPrivate& is_private) {
  if (const auto* softmax = std::get_if<Softmax>(&second.value))
    return WithWidening(first, *softmax, is_private);
  if (const auto* norm = std::get_if<Norm>(&second.value)) return WithSum(first, *norm);
  if (const auto* sums = std::get_if<ChannelSums>(&first.value)) return WithSequel(*sums, second);
  if (std::holds_alternative<Reduce>(first.value) || TakesEpilogue(second) ||
      (!IsPlainMap(first) && !IsPlainMap(second)) || (OnlyMoves(first) && OnlyMoves(second))) {
    return std::nullopt;
  }
  std::optional<Map> producer = MapOf(first);
  std::optional<Map> consumer = MapOf(second);
  if (!producer || !consumer || producer->formula.domain.count() == 0 ||
      consumer->formula.domain.count() == 0) {
    return std::nullopt;
  }
  // Only a Map or a Random knows where an element stands.
  if ((consumer->outputs.empty() && producer->formula.IsPositional()) ||
      (TakesEpilogue(first) && consumer->formula.IsPositional())) {
    return std::nullopt;
  }
  return Pair(first, *std::move(producer), second, *std::move(consumer), is_private).Fuse();
}

std::optional<Map> AsBatchMember(const Op& op) {
  std::optional<Map> map = AsPlainMap(op);
  if (!map || map->formula.domain.count() == 0 || map->formula.IsPositional()) return std::nullopt;
  SimplifyAxes(*map);
  if (map->formula.domain.rank() > 1) return std::nullopt;
  if (!OnlyMoves(op)) return map;
  const View to = map->outputs[0].view;
  const View from = map->formula.inputs[0];
  if (!to.IsPacked() || !from.IsPacked()) return std::nullopt;
  // As integers, which every device has, and which keep the bits of a NaN.
  const auto is_whole_words = [](const View& view) {
    return (view.ByteRange().first | view.ByteRange().second) % 4 == 0;
  };
  const DType unit =
      SizeOf(to.dtype) > 1 && is_whole_words(to) && is_whole_words(from) ? DType::kI32 : DType::kU8;
  const auto in_units = [&, size = static_cast<int64_t>(SizeOf(unit))](const View& view) {
    const auto [begin, end] = view.ByteRange();
    return View::Packed(view.block, unit, {(end - begin) / size}, begin / size);
  };
  return ConversionMap(map->formula.name, in_units(to), in_units(from));
}

}  // namespace cleat::internal
