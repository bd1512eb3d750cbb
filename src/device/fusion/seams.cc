#include "device/fusion/seams.h"

#include <algorithm>
#include <deque>
#include <list>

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
  bool keeps_bits = false;
  // The step that does just this, until something has read it.
  std::optional<std::list<Step>::iterator> step = std::nullopt;
  bool is_remainder = false;  // Of a step that an update has taken part of.
};

Piece SliceOf(Piece piece, int axis, int64_t begin, int64_t end) {
  piece.map.Visit([&](View& view, Access) { view = view.Sliced(axis, begin, end); });
  piece.map.formula.domain[axis] = end - begin;
  piece.step.reset();
  return piece;
}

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
    remainders.push_back(SliceOf(piece, axis, range.first, range.second));
  }
  return remainders;
}

class SeamSplitter {
 public:
  explicit SeamSplitter(const FusionRules& rules) : rules_(rules) {}

  void Add(Step step) {
    std::optional<Map> map = rules_.PlainMapOf(step);
    if (!map || map->formula.IsPositional()) {
      if (!step.op) pieces_.clear();
      if (step.op) NoteOther(*step.op);
      return steps_.push_back(std::move(step));
    }
    Piece whole{*std::move(map), step.work.name, OnlyMoves(*step.op), KeepsBits(*step.op)};
    std::vector<Piece> parts;
    if (TakeWhatItUpdates(whole)) step = {{whole.name, {}}, Op{whole.map}};
    for (Piece& piece : pieces_) {
      if (std::ranges::any_of(whole.map.formula.inputs,
                              [&](const View& input) { return Overlap(input, piece.view()); }))
        piece.step.reset();
    }
    if (!Split(whole, parts) || parts.size() > kMostPieces) {
      whole.step = steps_.insert(steps_.end(), std::move(step));
      return Remember(whole);
    }
    for (const Piece& part : parts) {
      Remember(part);
      steps_.push_back({{part.name, {}}, Op{part.map}});
    }
  }

  std::vector<Step> Take() {
    return {std::make_move_iterator(steps_.begin()), std::make_move_iterator(steps_.end())};
  }

 private:
  // Has a Map that updates a slice in place compute that slice too, in place of the step that made
  // the whole. Returns whether it does.
  bool TakeWhatItUpdates(Piece& update) {
    const View part = update.view();
    const auto made = std::ranges::find_if(
        pieces_, [&](const Piece& each) { return each.step && Overlap(each.view(), part); });
    if (made == pieces_.end() || std::ranges::count(update.map.formula.inputs, part) == 0)
      return false;
    std::vector<Piece> rest = RemaindersOf(*made, part);
    const bool is_large_slice =
        !rest.empty() && part.count() * int64_t{kMostPieces} >= made->view().count();
    Map slice = made->map;
    if (!(is_large_slice || (made->is_remainder && made->view() == part)) ||
        !MoveOnto(slice, made->view(), part))
      return false;
    const std::optional<Op> fused =
        Fuse({std::move(slice)}, {update.map}, [](const BlockImpl*) { return false; });
    if (!fused) return false;

    update = {std::get<Map>(fused->value), JoinedName(made->name, update.name), false};
    for (Piece& piece : rest) {
      piece.step = steps_.insert(
          *made->step,
          {{piece.name, {}}, Op{piece.keeps_bits ? MovingBits(piece.map) : piece.map}});
      piece.is_remainder = true;
    }
    steps_.erase(*made->step);
    pieces_.erase(made);
    std::ranges::move(rest, std::back_inserter(pieces_));
    return true;
  }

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

  // What such an op reads has to be stored whole, so later readers gain nothing by its pieces.
  void NoteOther(const Op& op) {
    VisitViews(op, [&](const View& view, Access access) {
      if (access == Access::kWrite) return NoteWrite(view);
      std::erase_if(pieces_, [&](const Piece& piece) { return piece.view().block == view.block; });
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
  std::list<Step> steps_;
};

}  // namespace

std::vector<Step> SplitAtSeams(std::vector<Step> steps, const FusionRules& rules) {
  SeamSplitter splitter(rules);
  for (Step& step : steps) splitter.Add(std::move(step));
  return splitter.Take();
}

}  // namespace cleat::internal
