#include "device/fusion/seams.h"

#include <algorithm>
#include <deque>

namespace cleat::internal {
namespace {

constexpr size_t kMostPieces = 4;  // Of one Map, each of which may be a launch.
constexpr size_t kMostNodesInAPiece = 32;
constexpr size_t kMostRememberedPieces = 64;

struct Piece {
  const View& view() const { return map.outputs[0].view; }

  bool Reads(const BlockImpl* block) const {
    return std::ranges::count(map.formula.inputs, block, &View::block) > 0;
  }

  Map map;
  std::string name;
  bool only_moves;
};

// What is left of a piece when `part` is written over. That is known only for a slice of it.
std::vector<Piece> RemaindersOf(const Piece& piece, const View& part) {
  const View& whole = piece.view();
  if (part.dtype != whole.dtype || part.strides != whole.strides || part.shape == whole.shape)
    return {};
  const auto axis =
      static_cast<int>(std::ranges::mismatch(part.shape, whole.shape).in1 - part.shape.begin());
  const int64_t begin = (part.offset - whole.offset) / std::max<int64_t>(whole.strides[axis], 1);
  const int64_t end = begin + part.shape[axis];
  if (begin < 0 || end > whole.shape[axis] || whole.Sliced(axis, begin, end) != part) return {};
  std::vector<Piece> remainders;
  for (const std::pair<int64_t, int64_t>& range :
       {std::pair{int64_t{0}, begin}, {end, whole.shape[axis]}}) {
    if (range.first == range.second) continue;
    Map& map = remainders.emplace_back(piece).map;
    map.Visit([&](View& view, Access) { view = view.Sliced(axis, range.first, range.second); });
    map.formula.domain[axis] = range.second - range.first;
  }
  return remainders;
}

class SeamSplitter {
 public:
  explicit SeamSplitter(const FusionRules& rules) : rules_(rules) {}

  void Add(Step step, std::vector<Step>& steps) {
    std::optional<Map> map = rules_.PlainMapOf(step);
    if (!map || map->formula.IsPositional()) {
      if (!step.op) pieces_.clear();
      if (step.op) NoteWrites(*step.op);
      return steps.push_back(std::move(step));
    }
    const Piece whole{*std::move(map), step.work.name, OnlyMoves(*step.op)};
    std::vector<Piece> parts;
    if (!Split(whole, parts) || parts.size() > kMostPieces) {
      Remember(whole);
      return steps.push_back(std::move(step));
    }
    for (const Piece& part : parts) {
      Remember(part);
      steps.push_back({{part.name, {}}, Op{part.map}});
    }
  }

 private:
  // Appends what the reader comes to, and returns whether that differs from it.
  bool Split(const Piece& reader, std::vector<Piece>& parts) const {
    for (const View& input : reader.map.formula.inputs) {
      const std::vector<Piece> own = SplitBy(reader, input);
      for (const Piece& part : own) Split(part, parts);
      if (!own.empty()) return true;
    }
    parts.push_back(reader);
    return false;
  }

  // Nothing unless the input consists of whole pieces, of a block that has several.
  std::vector<Piece> SplitBy(const Piece& reader, const View& input) const {
    const auto is_of_input = [&](const Piece& piece) { return piece.view().block == input.block; };
    if (std::ranges::count_if(pieces_, is_of_input) < 2 || !IsWritable(input)) return {};
    std::vector<Piece> parts;
    int64_t covered = 0;
    for (const Piece& piece : pieces_) {
      if (!Overlap(piece.view(), input)) continue;
      // Or one part could write what the next has yet to read.
      const bool races = std::ranges::any_of(reader.map.outputs, [&](const Map::Output& output) {
        return piece.Reads(output.view.block);
      });
      Map part = reader.map;
      if (races || parts.size() == kMostPieces || (piece.only_moves && reader.only_moves) ||
          !MoveOnto(part, input, piece.view())) {
        return {};
      }
      const std::optional<Op> fused =
          Fuse({piece.map}, {std::move(part)},
               [&](const BlockImpl* block) { return block == input.block; });
      if (!fused) return {};
      parts.push_back({std::get<Map>(fused->value), JoinedName(piece.name, reader.name), false});
      covered += piece.view().count();
    }
    return covered == input.count() ? parts : std::vector<Piece>();
  }

  void NoteWrite(const View& written) {
    std::vector<Piece> remainders;
    std::erase_if(pieces_, [&](const Piece& piece) {
      if (piece.Reads(written.block)) return true;
      if (!Overlap(piece.view(), written)) return false;
      std::ranges::move(RemaindersOf(piece, written), std::back_inserter(remainders));
      return true;
    });
    std::ranges::move(remainders, std::back_inserter(pieces_));
  }

  void NoteWrites(const Op& op) {
    VisitViews(op, [&](const View& view, Access access) {
      if (access == Access::kWrite) NoteWrite(view);
    });
  }

  void Remember(const Piece& piece) {
    for (const Map::Output& output : piece.map.outputs) NoteWrite(output.view);
    const BlockImpl* block = piece.view().block;
    if (piece.map.outputs.size() > 1 || !rules_.is_temporary(block) || piece.Reads(block) ||
        !IsCheap(piece.map.formula, kMostNodesInAPiece)) {
      return;
    }
    pieces_.push_back(piece);
    while (pieces_.size() > kMostRememberedPieces) pieces_.pop_front();
  }

  const FusionRules& rules_;
  // Each still says what its elements hold, so none overlap, and their inputs are unchanged.
  std::deque<Piece> pieces_;
};

}  // namespace

std::vector<Step> SplitAtSeams(std::vector<Step> steps, const FusionRules& rules) {
  SeamSplitter splitter(rules);
  std::vector<Step> split;
  split.reserve(steps.size());
  for (Step& step : steps) splitter.Add(std::move(step), split);
  return split;
}

}  // namespace cleat::internal
