#include "cpu/ops/conv_shares.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "cpu/gemm/gemm.h"
#include "device/lowering/images.h"

namespace cleat::internal::cpu {
namespace {

using enum Conv::Finds;

constexpr int64_t kChannelsPerVector = 16;
constexpr int64_t kMultiplyAddsPerMove = 48;  // In the time that it takes to copy an element.

// What is divided besides the images: the groups if there are several, and otherwise the channels
// of x for a transpose, or those of y.
struct ChannelUnits {
  explicit ChannelUnits(const Conv& op)
      : count(op.groups > 1 ? op.groups : (op.finds == kX ? op.x : op.y).shape[3]),
        per_unit(op.groups > 1 ? CeilDiv(kChannelsPerVector, op.y.shape[3] / op.groups)
                               : kChannelsPerVector),
        units(CeilDiv(count, per_unit)) {}

  int64_t BeginOf(int64_t part, int64_t parts) const {
    return std::min(units * part / parts * per_unit, count);
  }

  int64_t count;
  int64_t per_unit;
  int64_t units;
};

struct Division {
  int64_t by_images = 1;  // Past their number, a multiple of it.
  int64_t by_channels = 1;
};

// Into how many bands of rows an image can be cut, if there are fewer images than threads.
int64_t MostBands(const Conv& op) {
  constexpr int64_t kFewestRows = 4;
  if (op.finds == kX || op.window[0].padding >= op.window[0].span()) return 1;
  return std::max<int64_t>(op.y.shape[1] / std::max(op.window[0].span(), kFewestRows), 1);
}

// Dividing the images makes each thread reorder all the weights, or add to their gradient. Dividing
// the channels makes it pack its own.
Division BestDivision(const Conv& op, int threads) {
  const int64_t shares =
      std::clamp<int64_t>(op.multiply_adds() / kMultiplyAddsPerThread, 1, threads);
  const int64_t images = op.x.shape[0];
  const int64_t units = ChannelUnits(op).units;
  const int64_t packed =
      op.groups > 1 ? op.x.count() + op.y.count() : (op.finds == kX ? op.x : op.y).count();
  Division best;
  int64_t least = INT64_MAX;
  for (int64_t by_images = std::min(shares, images * MostBands(op)); by_images >= 1; --by_images) {
    if (by_images > images && by_images % images != 0) continue;
    const int64_t by_channels = std::min(shares / by_images, units);
    const int64_t moves =
        op.multiply_adds() / kMultiplyAddsPerMove + (by_channels > 1 ? packed : 0);
    const int64_t weight_passes = op.finds == kW && by_images > 1 ? 3 : 1;
    const int64_t time = (moves / std::max(images, by_images) * CeilDiv(images, by_images) +
                          op.w.count() * weight_passes) /
                         units * CeilDiv(units, by_channels);
    if (time < least) std::tie(least, best) = std::pair(time, Division{by_images, by_channels});
  }
  return best;
}

// Keeps `begin` to `end` of the `whole` that an axis of one of the op's views stands for.
void Narrow(Conv& op, View& view, int axis, int64_t begin, int64_t end, int64_t whole) {
  const int64_t scale = view.shape[axis] / whole;
  const auto narrow = [&](View& each, Access = {}) {
    each = each.Sliced(axis, begin * scale, end * scale);
  };
  narrow(view);
  if (&view == &op.result() && op.epilogue) {
    op.epilogue->Visit(narrow);
    op.epilogue->formula.domain = view.shape;
  }
}

Conv WithImages(Conv op, int64_t part, int64_t parts) {
  const int64_t images = op.x.shape[0];
  const int64_t first = images * part / parts;
  const int64_t last = std::max(images * (part + 1) / parts, first + 1);
  for (View* view : {&op.x, &op.y}) Narrow(op, *view, 0, first, last, images);
  if (parts <= images) return op;

  const int64_t bands = parts / images;
  const int64_t rows = op.y.shape[1];
  const int64_t begin = rows * (part % bands) / bands;
  const int64_t end = rows * (part % bands + 1) / bands;
  Narrow(op, op.y, 1, begin, end, rows);
  Sliding& down = op.window[0];
  const auto within = [&](int64_t row) { return std::clamp<int64_t>(row, 0, op.x.shape[1]); };
  const int64_t top = within(down.Place(begin, 0));
  op.x = op.x.Sliced(1, top, within(down.Place(end - 1, down.taps - 1) + 1));
  down.padding = top - down.Place(begin, 0);
  return op;
}

Conv WithChannels(Conv op, int64_t part, int64_t parts) {
  const ChannelUnits channels(op);
  const int64_t begin = channels.BeginOf(part, parts);
  const int64_t end = channels.BeginOf(part + 1, parts);
  const auto narrow = [&](View& view, int axis) {
    Narrow(op, view, axis, begin, end, channels.count);
  };
  const bool are_inputs = op.groups == 1 && op.finds == kX;
  if (are_inputs || op.groups > 1) narrow(op.x, 3);
  if (!are_inputs) narrow(op.y, 3);
  narrow(op.w, are_inputs ? 3 : 0);
  if (op.channel_sums) narrow(*op.channel_sums, 0);
  if (op.groups > 1) op.groups = end - begin;
  return op;
}

// Room for each of `parts` threads' share of a sum, along the first axis.
View Partials(const View& sum, int64_t parts, DType dtype, Plan& plan) {
  Shape shape = {parts};
  for (const int64_t size : sum.shape) shape.push_back(size);
  return plan.Scratch(dtype, shape);
}

View PartialOf(const View& partials, int64_t part) {
  return partials.Sliced(0, part, part + 1).WithoutAxis(0);
}

void AddUp(const View& partials, Map epilogue, Plan& plan) {
  Shape order;
  for (int axis = 1; axis <= partials.rank(); ++axis) order.push_back(axis % partials.rank());
  const View terms = partials.Permuted(order);
  const std::string_view name = epilogue.formula.name;
  UnfusedEpilogue sum(std::move(epilogue), partials.dtype, plan);
  Reduce reduce{Reduce::Kind::kSum, Formula(name, partials.dtype, terms.shape), sum.view()};
  reduce.formula.Input(terms);
  plan.Add({std::move(reduce)});
  sum.Finish();
}

}  // namespace

void AddInShares(std::string_view how, const Conv& op, int threads, Plan& plan,
                 const std::function<void(const Conv&)>& add) {
  const Division division = BestDivision(op, threads);
  const int64_t by_images = division.by_images;
  std::optional<View> weights;
  std::optional<View> sums;
  if (op.finds == kW && by_images > 1) {
    weights = Partials(op.w, by_images, op.sums, plan);
    if (op.channel_sums) sums = Partials(*op.channel_sums, by_images, op.sums, plan);
  }
  plan.AddSideBySide(how, static_cast<int>(by_images * division.by_channels), [&](int index) {
    Conv share = WithImages(op, index % by_images, by_images);
    if (weights) share.epilogue.reset(), share.w = PartialOf(*weights, index % by_images);
    if (sums) share.channel_sums = PartialOf(*sums, index % by_images);
    add(WithChannels(share, index / by_images, division.by_channels));
  });
  if (weights) AddUp(*weights, op.Epilogue(), plan);
  if (sums) AddUp(*sums, StoringAccumulator(op.name, op.sums, *op.channel_sums), plan);
}

}  // namespace cleat::internal::cpu
