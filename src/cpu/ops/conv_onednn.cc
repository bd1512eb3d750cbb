// Images stay channels-last. Weights go to the layout that oneDNN asks for, since with any other it
// silently takes its reference loop. Each thread has a share of the op, and a primitive of its own.
#include "cpu/ops/conv_onednn.h"

#include <algorithm>

#include "cpu/onednn.h"
#include "cpu/onednn_adapter.h"
#include "cpu/ops/conv_shares.h"
#include "device/lowering/images.h"
#include "device/parallel.h"

namespace cleat::internal::cpu {
namespace {

using dnnl::memory;
using enum Conv::Finds;

// For operands of one type and a result in f32, all packed.
struct Convolution {
  dnnl::primitive primitive;
  dnnl::reorder reorder;  // Of the weights: before it, or for their gradient after it.
  memory::desc x = {}, y = {}, our_weights = {}, its_weights = {}, sums = {}, scratchpad = {};
};

std::shared_ptr<const Convolution> MakeConvolution(const Conv& op, DType operands) {
  const auto type_of = [&](const View& view) {
    return OneDnnType(&view == &op.result() ? DType::kF32 : operands);
  };
  const auto describe = [&](const View& images, memory::data_type type) {
    const Shape& shape = images.shape;
    return memory::desc({shape[0], shape[3], shape[1], shape[2]}, type, memory::format_tag::nhwc);
  };
  const Shape& shape = op.w.shape;
  memory::dims sizes = {shape[0] / op.groups, shape[3], shape[1], shape[2]};
  if (op.groups > 1) sizes.insert(sizes.begin(), op.groups);
  memory::dims strides, gaps, before, after;  // NOLINT(readability-isolate-declaration)
  for (const int axis : {1, 2}) {
    const Sliding& sliding = op.window[axis - 1];
    const int64_t end = sliding.Place(op.y.shape[axis] - 1, sliding.taps - 1) + 1;
    // oneDNN counts the positions itself, and its kernels expect each position and each tap to
    // touch the image: they leave the gradient of one that does not unwritten.
    if (op.x.shape[axis] - end >= sliding.stride || sliding.padding >= sliding.span()) return {};
    for (int64_t tap = 0; tap < sliding.taps; ++tap) {
      if (sliding.PositionsOn(op.x.shape[axis], tap, op.y.shape[axis]).second == 0) return {};
    }
    strides.push_back(sliding.stride);
    gaps.push_back(sliding.dilation - 1);
    before.push_back(sliding.padding);
    after.push_back(std::max<int64_t>(end - op.x.shape[axis], 0));
  }

  Convolution made;
  made.x = describe(op.x, type_of(op.x));
  made.y = describe(op.y, type_of(op.y));
  made.our_weights = {sizes, type_of(op.w),
                      op.groups > 1 ? memory::format_tag::gohwi : memory::format_tag::ohwi};
  if (op.channel_sums) made.sums = {{shape[0]}, memory::data_type::f32, memory::format_tag::a};
  const auto settings = [&](const auto&... views) {
    return std::tuple(dnnl::algorithm::convolution_direct, views..., strides, gaps, before, after);
  };
  const auto any = [&](memory::data_type type) {
    return memory::desc(sizes, type, memory::format_tag::any);
  };
  const auto forward = DescribePrimitive<dnnl::convolution_forward>(
      std::tuple_cat(
          std::tuple(dnnl::prop_kind::forward_training),
          settings(describe(op.x, OneDnnType(operands)), any(OneDnnType(operands)), made.y)),
      {});
  if (!forward) return {};
  const auto adopt = [&](const dnnl::primitive_desc_base& description) {
    if (!description) return;
    made.primitive = dnnl::primitive(description.get());
    made.its_weights =
        op.finds == kW ? description.diff_weights_desc(0) : description.weights_desc(0);
    made.scratchpad = description.scratchpad_desc();
  };
  if (op.finds == kY) adopt(forward);
  if (op.finds == kX) {
    adopt(DescribePrimitive<dnnl::convolution_backward_data>(
        settings(made.x, any(type_of(op.w)), made.y), {}, forward));
  }
  if (op.finds == kW) {
    adopt(DescribePrimitive<dnnl::convolution_backward_weights>(
        settings(made.x, any(type_of(op.w)), made.sums, made.y), {}, forward));
  }
  if (!made.primitive) return {};
  made.reorder =
      dnnl::reorder(op.finds == kW ? dnnl::reorder::primitive_desc(TheEngine(), made.its_weights,
                                                                   TheEngine(), made.our_weights)
                                   : dnnl::reorder::primitive_desc(TheEngine(), made.our_weights,
                                                                   TheEngine(), made.its_weights));
  return std::make_shared<const Convolution>(std::move(made));
}

std::shared_ptr<const Convolution> ConvolutionFor(const Conv& op, DType operands) {
  std::vector<int64_t> key = {static_cast<int64_t>(op.finds), static_cast<int64_t>(operands),
                              op.channel_sums ? 1 : 0, op.groups};
  for (const View* view : {&op.x, &op.w, &op.y}) {
    key.insert(key.end(), view->shape.begin(), view->shape.end());
  }
  for (const Sliding& axis : op.window)
    key.insert(key.end(), {axis.stride, axis.padding, axis.dilation});
  return Remembered<Convolution>(key, [&] {
    const SingleThreadScope scope;
    return Translating(op.name, [&] { return MakeConvolution(op, operands); });
  });
}

void Run(const Convolution& made, const Conv& op, const View& weights, const View& scratchpad) {
  const auto over = [](const memory::desc& description, const View& view) {
    return memory(description, TheEngine(), view.host());
  };
  memory ours = over(made.our_weights, op.w);
  memory its = over(made.its_weights, weights);
  std::unordered_map<int, memory> arguments = {
      {op.finds == kX ? DNNL_ARG_DIFF_SRC : DNNL_ARG_SRC, over(made.x, op.x)},
      {op.finds == kW ? DNNL_ARG_DIFF_WEIGHTS : DNNL_ARG_WEIGHTS, its},
      {op.finds == kY ? DNNL_ARG_DST : DNNL_ARG_DIFF_DST, over(made.y, op.y)},
      {DNNL_ARG_SCRATCHPAD, over(made.scratchpad, scratchpad)}};
  if (op.channel_sums) arguments[DNNL_ARG_DIFF_BIAS] = over(made.sums, *op.channel_sums);
  dnnl::stream stream(TheEngine());
  if (op.finds != kW) made.reorder.execute(stream, ours, its);
  made.primitive.execute(stream, arguments);
  if (op.finds == kW) made.reorder.execute(stream, its, ours);
  stream.wait();
}

std::string_view LaunchName(DType operands) {
  return operands == DType::kBF16 ? "oneDNN, bf16" : "oneDNN";
}

bool TryOnOneThread(Conv op, DType operands, Plan& plan) {
  const auto made = ConvolutionFor(op, operands);
  if (!made) return false;
  UnfusedEpilogue result(op.Epilogue(), DType::kF32, plan);
  for (View* view : {&op.x, &op.w, &op.y}) {
    *view = view == &op.result() ? result.view() : AsPacked(op.name, *view, operands, plan);
  }
  op.epilogue.reset();
  std::optional<UnfusedEpilogue> sums;
  if (op.channel_sums) {
    op.channel_sums =
        sums.emplace(StoringAccumulator(op.name, op.sums, *op.channel_sums), op.sums, plan).view();
  }
  const auto room_for = [&](const memory::desc& description) {
    return plan.Scratch(DType::kU8, {std::max<int64_t>(description.get_size(), 1)});
  };
  plan.Add(LaunchName(operands), [=, weights = room_for(made->its_weights),
                                  scratchpad = room_for(made->scratchpad)](Lane&) {
    const SingleThreadScope scope;
    Translating(op.name, [&] { Run(*made, op, weights, scratchpad); });
  });
  if (sums) sums->Finish();
  result.Finish();
  return true;
}

// For the weights' gradient of a strided 1x1 window, oneDNN 2.6 gathers the pixels itself, and
// writes past its scratchpad if there are few channels.
void GatherPixelsOfLoneTap(Conv& op) {
  if (op.finds != kW || TapCount(op.window) > 1) return;
  for (const int axis : {1, 2}) {
    Sliding& sliding = op.window[axis - 1];
    const auto [first, count] = sliding.PositionsOn(op.x.shape[axis], 0, op.y.shape[axis]);
    if (count < op.y.shape[axis]) continue;
    op.x = Stepped(op.x, axis, sliding.Place(first, 0), count, sliding.stride);
    sliding = {};
  }
}

}  // namespace

bool TryOneDnn(Conv op, DType operands, int threads, Plan& plan) {
  GatherPixelsOfLoneTap(op);
  return plan.Attempt([&] {
    // Once, since several shares may read each.
    for (View* view : {&op.x, &op.w, &op.y}) {
      if (view != &op.result()) *view = AsPacked(op.name, *view, operands, plan);
    }
    bool works = true;
    AddInShares(LaunchName(operands), op, threads, plan,
                [&](const Conv& share) { works = works && TryOnOneThread(share, operands, plan); });
    return works;
  });
}

}  // namespace cleat::internal::cpu
