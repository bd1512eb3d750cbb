// Each op's backward pass as a trainer calls it: against finite differences of its forward pass,
// into gradients of any strides, overwriting and accumulating, with any of them left out.
#include <cmath>
#include <functional>
#include <numbers>

#include "support/devices.h"

namespace cleat::test {
namespace {

using ops::Gradient;
using ops::View;
using Views = std::vector<View>;
using Gradients = std::vector<Gradient>;

// `x` are the differentiable inputs. `kept` has room for what forward saves.
struct Operands {
  Device& on;
  Views x;
  View y;
  Views kept;
};

struct Case {
  std::string name;
  std::vector<Shape> inputs;
  Shape output;
  std::function<void(const Operands&)> forward;
  std::function<void(const Operands&, const View& dy, const Gradients& dx)> backward;
  std::vector<std::pair<Shape, DType>> kept = {};
};

using enum DType;

// Column-major, with gaps and an odd offset.
Tensor Awkward(const std::shared_ptr<Device>& device, const Shape& shape, DType dtype) {
  Strides strides = shape;
  int64_t stride = 2;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    strides[axis] = stride;
    stride = stride * shape[axis] + 1;
  }
  const Tensor room = Zeros(device, {stride + 1}, dtype);
  return Tensor::OverBlock(device, room.block(), shape, dtype, 1, strides);
}

std::vector<Case> Cases(const std::shared_ptr<Device>& device) {
  using O = const Operands&;
  using V = const View&;
  using G = const Gradients&;
  const Tensor labels = Tensor::FromVector<int64_t>(device, {2, -100, 0}, {3});
  const Tensor weights = Tensor::FromVector<double>(device, {0.5, 2, 3}, {3});
  const Tensor picks = Tensor::FromVector<int32_t>(device, {2, 0, 2, 1}, {2, 2});
  const ConvOptions window{.stride = 2, .padding = 1, .groups = 2};
  const ops::AttentionOptions causal{.causal = true, .first_position = 1};
  std::vector<Case> cases = {
      {"MatMul",
       {{2, 1, 3, 4}, {3, 4, 2}},
       {2, 3, 3, 2},
       [](O o) {
         ops::MatMul(o.on, {o.x[0], o.x[1]}, o.y);
       },
       [](O o, V dy, G d) {
         ops::MatMulBackward(o.on, {dy, o.x[0], o.x[1]}, {d[0], d[1]});
       }},
      {"LstmCell",
       {{2, 12}, {2, 3}},
       {2, 3},
       [=](O o) {
         ops::LstmCell(o.on, {o.x[0], weights.view().Selected(0, 0).BroadcastTo({2, 12}), o.x[1]},
                       {o.y, o.kept[0], o.kept[1]});
       },
       [](O o, V dy, G d) {
         ops::LstmCellBackward(o.on, {dy, {}, o.x[1], o.kept[0], o.kept[1]}, {d[0], d[1]});
       },
       {{{2, 3}, kF64}, {{2, 12}, kF64}}},
      {"GruCell",
       {{2, 9}, {2, 9}, {2, 3}},
       {2, 3},
       [](O o) {
         ops::GruCell(o.on, {o.x[0], o.x[1], o.x[2]}, {o.y, o.kept[0]});
       },
       [](O o, V dy, G d) {
         ops::GruCellBackward(o.on, {dy, o.kept[0]}, {d[0], d[1], d[2]});
       },
       {{{2, 15}, kF64}}},
      {"GroupNorm",
       {{2, 4, 3}, {4}, {4}},
       {2, 4, 3},
       [](O o) {
         ops::GroupNorm(o.on, {o.x[0], o.x[1], o.x[2]}, {o.y, o.kept[0], o.kept[1]}, 2);
       },
       [](O o, V dy, G d) {
         ops::GroupNormBackward(o.on, {dy, o.x[0], o.x[1], o.kept[0], o.kept[1]},
                                {d[0], d[1], d[2]}, 2);
       },
       {{{2, 2}, kF64}, {{2, 2}, kF64}}},
      {"MatMul by a vector",
       {{2, 3, 4}, {4}},
       {2, 3},
       [](O o) {
         ops::MatMul(o.on, {o.x[0], o.x[1]}, o.y);
       },
       [](O o, V dy, G d) {
         ops::MatMulBackward(o.on, {dy, o.x[0], o.x[1]}, {d[0], d[1]});
       }},
      {"Linear",
       {{2, 3, 4}, {5, 4}, {5}},
       {2, 3, 5},
       [](O o) {
         ops::Linear(o.on, {o.x[0], o.x[1], o.x[2]}, o.y);
       },
       [](O o, V dy, G d) {
         ops::LinearBackward(o.on, {dy, o.x[0], o.x[1]}, {d[0], d[1], d[2]});
       }},
      {"Conv2d",
       {{2, 4, 5, 4}, {2, 2, 3, 2}, {2}},
       {2, 2, 3, 3},
       [=](O o) {
         ops::Conv2d(o.on, {o.x[0], o.x[1], o.x[2]}, o.y, window);
       },
       [=](O o, V dy, G d) {
         ops::Conv2dBackward(o.on, {dy, o.x[0], o.x[1]}, {d[0], d[1], d[2]}, window);
       }},
      {"ConvTranspose2d",
       {{1, 2, 3, 2}, {2, 2, 3, 3}, {4}},
       {1, 4, 6, 3},
       [=](O o) {
         ops::ConvTranspose2d(o.on, {o.x[0], o.x[1], o.x[2]}, o.y, window);
       },
       [=](O o, V dy, G d) {
         ops::ConvTranspose2dBackward(o.on, {dy, o.x[0], o.x[1]}, {d[0], d[1], d[2]}, window);
       }},
      {"MaxPool2d",
       {{2, 3, 4, 5}},
       {2, 3, 2, 2},
       [](O o) {
         ops::MaxPool2d(o.on, o.x[0], {o.y, o.kept[0]}, 2);
       },
       [](O o, V dy, G d) {
         ops::MaxPool2dBackward(o.on, {dy, o.kept[0]}, d[0], 2);
       },
       {{{2, 3, 2, 2}, DType::kI64}}},
      {"AveragePool2d",
       {{2, 3, 4, 5}},
       {2, 3, 2, 2},
       [](O o) { ops::AveragePool2d(o.on, o.x[0], o.y, 3, {.padding = 1}); },
       [](O o, V dy, G d) { ops::AveragePool2dBackward(o.on, dy, d[0], 3, {.padding = 1}); }},
      {"BatchNorm",
       {{3, 2, 2}, {2}, {2}},
       {3, 2, 2},
       [](O o) {
         ops::BatchNorm(o.on, {o.x[0], o.x[1], o.x[2]}, {o.y, o.kept[0], o.kept[1]});
       },
       [](O o, V dy, G d) {
         ops::BatchNormBackward(o.on, {dy, o.x[0], o.x[1], o.kept[0], o.kept[1]},
                                {d[0], d[1], d[2]});
       },
       {{{2}, kF64}, {{2}, kF64}}},
      {"LayerNorm",
       {{2, 3, 5}, {5}, {5}},
       {2, 3, 5},
       [](O o) {
         ops::LayerNorm(o.on, {o.x[0], o.x[1], o.x[2]}, {o.y, o.kept[0], o.kept[1]});
       },
       [](O o, V dy, G d) {
         ops::LayerNormBackward(o.on, {dy, o.x[0], o.x[1], o.kept[0], o.kept[1]},
                                {d[0], d[1], d[2]});
       },
       {{{2, 3}, kF64}, {{2, 3, 1}, kF64}}},
      {"RmsNorm",
       {{2, 3, 5}, {5}},
       {2, 3, 5},
       [](O o) {
         ops::RmsNorm(o.on, {o.x[0], o.x[1]}, {.y = o.y, .rstd = o.kept[0]});
       },
       [](O o, V dy, G d) {
         ops::RmsNormBackward(o.on, {.dy = dy, .x = o.x[0], .weight = o.x[1], .rstd = o.kept[0]},
                              {d[0], d[1]});
       },
       {{{6}, kF64}}},
      {"Attention",
       {{1, 2, 3, 2}, {1, 1, 4, 2}, {1, 1, 4, 2}},
       {1, 2, 3, 2},
       [=](O o) {
         ops::Attention(o.on, {o.x[0], o.x[1], o.x[2]}, {o.y, o.kept[0]}, causal);
       },
       [=](O o, V dy, G d) {
         ops::AttentionBackward(o.on, {dy, o.x[0], o.x[1], o.x[2], {}, o.y, o.kept[0]},
                                {d[0], d[1], d[2]}, causal);
       },
       {{{1, 2, 3, 2}, kF64}}},
      {"Softmax",
       {{3, 4}},
       {3, 4},
       [](O o) { ops::Softmax(o.on, o.x[0], o.y, 0); },
       [](O o, V dy, G d) {
         ops::SoftmaxBackward(o.on, {dy, o.y}, d[0], 0);
       }},
      {"LogSoftmax",
       {{3, 4}},
       {3, 4},
       [](O o) { ops::LogSoftmax(o.on, o.x[0], o.y); },
       [](O o, V dy, G d) {
         ops::LogSoftmaxBackward(o.on, {dy, o.y}, d[0]);
       }},
      {"Gather",
       {{3, 3}},
       {2, 2},
       [=](O o) {
         ops::Gather(o.on, {o.x[0], picks.view()}, o.y, 0);
       },
       [=](O o, V dy, G d) {
         ops::GatherBackward(o.on, {dy, picks.view()}, d[0], 0);
       }},
      {"Take",
       {{2, 3}},
       {2, 2, 2},
       [=](O o) {
         ops::Take(o.on, {o.x[0], picks.view()}, o.y, -1);
       },
       [=](O o, V dy, G d) {
         ops::TakeBackward(o.on, {dy, picks.view()}, d[0], -1);
       }},
      {"Embed",
       {{4, 3}},
       {2, 2, 3},
       [=](O o) {
         ops::Embed(o.on, {o.x[0], picks.view()}, o.y);
       },
       [=](O o, V dy, G d) {
         ops::EmbedBackward(o.on, {dy, picks.view()}, d[0]);
       }},
      {"ScatterAdd",
       {{3, 2}, {3, 3}},
       {3, 2},
       [=](O o) {
         ops::ScatterAdd(o.on, {o.x[0], picks.view(), o.x[1]}, o.y, 0);
       },
       [=](O o, V dy, G d) {
         ops::BroadcastBackward(o.on, dy, d[0]);
         ops::ScatterAddBackward(o.on, {dy, picks.view()}, d[1], 0);
       }},
      {"Dropout",
       {{3, 4}},
       {3, 4},
       [](O o) {
         o.on.SetRandSeed(5);
         ops::Dropout(o.on, o.x[0], {o.y, o.kept[0]}, 0.3);
       },
       [](O o, V dy, G d) {
         ops::DropoutBackward(o.on, {dy, o.kept[0]}, d[0], 0.3);
       },
       {{{3, 4}, DType::kBool}}},
      {"Broadcast",
       {{3, 1}},
       {2, 3, 4},
       [](O o) { ops::Copy(o.on, o.y, o.x[0].BroadcastTo(o.y.shape())); },
       [](O o, V dy, G d) { ops::BroadcastBackward(o.on, dy, d[0]); }},
  };
  using enum ops::ReduceOp;
  for (const ops::ReduceOp op : {kSum, kMean, kMax, kMin}) {
    cases.push_back({"Reduce",
                     {{2, 3, 4}},
                     {3, 1},
                     [=](O o) { ops::Reduce(o.on, op, o.x[0], o.y); },
                     [=](O o, V dy, G d) {
                       ops::ReduceBackward(o.on, op, {dy, o.x[0], o.y}, d[0]);
                     }});
  }
  for (const Reduction reduction : {Reduction::kMean, Reduction::kSum, Reduction::kNone}) {
    for (const Tensor& given : {weights, Tensor()}) {
      const ops::CrossEntropyOptions options{reduction, -100};
      const auto factors = [given] { return given.defined() ? given.view() : View(); };
      cases.push_back(
          {"CrossEntropy",
           {{3, 4}},
           reduction == Reduction::kNone ? Shape{3} : Shape{},
           [=](O o) {
             ops::CrossEntropy(o.on, {o.x[0], labels.view(), factors()}, {o.y}, options);
           },
           [=](O o, V dy, G d) {
             ops::CrossEntropyBackward(o.on, {dy, o.x[0], labels.view(), factors()}, d[0], options);
           }});
    }
  }
  return cases;
}

class Trial {
 public:
  Trial(const std::shared_ptr<Device>& device, const Case& tried)
      : device_(device),
        case_(tried),
        y_(Awkward(device, tried.output, kF64)),
        dy_(FillNormal(Awkward(device, tried.output, kF64))),
        operands_{*device, {}, y_.view(), {}} {
    for (const Shape& shape : tried.inputs) {
      operands_.x.push_back(x_.emplace_back(FillNormal(Awkward(device, shape, kF64))).view());
    }
    for (const auto& [shape, dtype] : tried.kept) {
      operands_.kept.push_back(kept_.emplace_back(Awkward(device, shape, dtype)).view());
    }
  }

  // The derivative of sum(y * dy) along `direction` in input number `input`.
  double Slope(size_t input, const Tensor& direction) {
    constexpr double kStep = 1e-6;
    const Tensor start = x_[input] + 0;
    const auto at = [&](double step) {
      Copy(x_[input], start + direction * step);
      case_.forward(operands_);
      return Sum(y_ * dy_).Item<double>();
    };
    const double slope = (at(kStep) - at(-kStep)) / (2 * kStep);
    at(0);
    return slope;
  }

  // Asks for the gradients whose bits are set in `wanted`, in tensors that hold 2 beforehand.
  std::vector<Tensor> Backward(unsigned wanted, bool accumulates) {
    std::vector<Tensor> found;
    Gradients gradients(x_.size());
    for (size_t i = 0; i < x_.size(); ++i) {
      const View& view = found.emplace_back(Fill(Awkward(device_, x_[i].shape(), kF64), 2)).view();
      if ((wanted >> i & 1) != 0) gradients[i] = accumulates ? ops::Accumulate(view) : view;
    }
    case_.forward(operands_);
    case_.backward(operands_, dy_.view(), gradients);
    return found;
  }

 private:
  std::shared_ptr<Device> device_;
  const Case& case_;
  Tensor y_;
  Tensor dy_;
  std::vector<Tensor> x_;
  std::vector<Tensor> kept_;
  Operands operands_;
};

double Distance(const Tensor& a, const Tensor& b) { return Max(Abs(a - b)).Item<double>(); }

// The ops layer is the same for every device, whose kernels conformance checks.
TEST(OpsBackward, MatchesFiniteDifferencesWhereverItIsPut) {
  const auto device = OpenDevice("cpu");
  for (const Case& each : Cases(device)) {
    SCOPED_TRACE(each.name);
    Trial trial(device, each);
    const unsigned all = (1U << each.inputs.size()) - 1;
    const std::vector<Tensor> whole = trial.Backward(all, /*accumulates=*/false);
    for (size_t i = 0; i < whole.size(); ++i) {
      const Tensor direction = FillNormal(Tensor(device, each.inputs[i], kF64));
      EXPECT_NEAR(Sum(whole[i] * direction).Item<double>(), trial.Slope(i, direction), 1e-6) << i;
    }
    for (unsigned wanted = 0; wanted <= all; ++wanted) {
      for (const bool accumulates : {false, true}) {
        const std::vector<Tensor> found = trial.Backward(wanted, accumulates);
        for (size_t i = 0; i < whole.size(); ++i) {
          const bool is_wanted = (wanted >> i & 1) != 0;
          const Tensor expected = whole[i] * is_wanted + (accumulates || !is_wanted ? 2 : 0);
          EXPECT_LT(Distance(found[i], expected), 1e-12)
              << i << " of " << wanted << ", " << accumulates;
        }
      }
    }
  }
}

TEST(OpsBackward, RefusesAGradientOfAnotherShapeBeforeWritingAny) {
  const auto device = OpenDevice("cpu");
  for (Case each : Cases(device)) {
    if (each.inputs.size() == 1 || each.name == "ScatterAdd") continue;
    SCOPED_TRACE(each.name);
    const Tensor wrong(device, {7}, kF64);
    Tensor first;
    each.backward = [&, backward = each.backward](const Operands& operands, const View& dy,
                                                  Gradients dx) {
      first = Tensor::OverBlock(device, dx[0].view.block(), {}, kF64, dx[0].view.offset());
      dx.back() = wrong.view();
      backward(operands, dy, dx);
    };
    EXPECT_ERROR(InvalidArgument, Trial(device, each).Backward(~0U, false), "must have shape",
                 "[7]");
    EXPECT_EQ(first.Item<double>(), 2);
  }
}

TEST(OpsBackward, AWideOutputKeepsDigitsThatTheOperandsCouldNot) {
  const auto device = OpenDevice("cpu");
  const Tensor x = Tensor::FromVector<float>(device, {256, 1}, {1, 2}, kBF16);
  const Tensor ones = Fill(Tensor(device, {1, 2}, kBF16), 1);
  for (const DType dtype : {kF16, kF32, kF64}) {
    const Tensor y(device, {1, 1}, dtype);
    ops::Linear(device, {x.view(), ones.view()}, y.view());
    EXPECT_EQ(y.Item<double>(), 257);
    ops::Linear(device, {x.view(), ones.view(), ones.view().Selected(1, 0)}, y.view());
    EXPECT_EQ(y.Item<double>(), 258);
  }
  const Tensor logits = Tensor::FromVector<float>(device, {0, -20}, {1, 2}, kF16);
  const Tensor dlogits = Zeros(device, {1, 2});
  ops::CrossEntropy(device, {logits.view(), Zeros(device, {1}, kI64).view()},
                    {.dlogits = ops::Accumulate(dlogits.view())});
  EXPECT_NEAR(dlogits.ToVector<double>()[1], std::exp(-20), 1e-14);
}

TEST(OpsBackward, SavedStatisticsMeanWhatTheHeadersSay) {
  for (const std::string& spec : DeviceSpecs()) {
    const auto device = OpenDevice(spec);
    const Tensor x = Tensor::FromVector<float>(device, {1, 3, 10, 14}, {2, 2});
    const Tensor y(device, {2, 2});
    const Tensor mean(device, {2});
    const Tensor rstd(device, {2});
    const auto expect = [&](const Tensor& found, const std::vector<float>& wanted) {
      const std::vector<float> values = found.ToVector<float>();
      for (size_t i = 0; i < wanted.size(); ++i) EXPECT_NEAR(values.at(i), wanted[i], 1e-5) << spec;
    };
    ops::LayerNorm(device, {.x = x.view()}, {y.view(), mean.view(), rstd.view()}, 0);
    expect(mean, {2, 12});
    expect(rstd, {1, 0.5});
    ops::BatchNorm(device, {.x = x.view()}, {y.view(), mean.view(), rstd.view()}, {.epsilon = 0});
    expect(mean, {5.5, 8.5});
    expect(rstd, {1 / 4.5, 1 / 5.5});

    const Tensor winner(device, {1, 1, 1, 1}, ops::WinnerType(2));
    const View image = x.view().Reshaped({1, 1, 2, 2})->Transposed();
    ops::MaxPool2d(device, image.Sliced(3, 0, 1),
                   {*mean.view().Sliced(0, 0, 1).Reshaped({1, 1, 1, 1}), winner.view()}, {2, 1});
    expect(winner, {1});

    // One query of 1, and keys of 1 and 3.
    const View keys = *x.view().Selected(0, 0).Reshaped({1, 1, 2, 1});
    ops::Attention(
        device, {keys.Sliced(2, 0, 1), keys, keys},
        {*rstd.view().Sliced(0, 0, 1).Reshaped({1, 1, 1, 1}), *mean.view().Reshaped({1, 1, 1, 2})});
    expect(mean, {3 * std::numbers::log2e_v<float>, std::log2(1 + std::exp(-2.0F))});
  }
}

}  // namespace
}  // namespace cleat::test
