#include "opencl/tuning/tasks.h"

#include <algorithm>
#include <cmath>

#include "opencl/gemm/dispatcher.h"

namespace cleat::internal::opencl {
namespace {

// From tiny to large, in the three layouts of training, and some ragged, flat or deep.
std::vector<TrialShape> StandardMatMuls(DType operands) {
  std::vector<TrialShape> shapes;
  const auto add = [&](std::string_view layout, int64_t m, int64_t n, int64_t k) {
    const auto packed = [&](int64_t rows, int64_t columns, char how) {
      return how == 'T' ? View::Packed(nullptr, operands, {columns, rows}).Transposed()
                        : View::Packed(nullptr, operands, {rows, columns});
    };
    const Gemm op{"", packed(m, k, layout[0]), packed(k, n, layout[1]), packed(m, n, 'N')};
    shapes.push_back({ProblemOf(op, /*tensor_cores=*/false)});
  };
  add("NT", 16, 16, 16);
  add("NN", 96, 128, 64);
  add("NT", 96, 384, 512);
  add("TN", 640, 384, 96);
  add("NT", 301, 203, 403);
  add("NT", 120, 1900, 610);
  add("NT", 16, 2048, 2048);
  add("NN", 384, 640, 512);
  add("TN", 192, 256, 4096);
  add("NT", 2500, 1111, 84);
  add("NT", 3584, 200, 360);
  add("NT", 768, 896, 640);
  add("NT", 720, 3600, 256);
  add("NT", 1101, 903, 999);
  add("NN", 1280, 1536, 1024);
  add("NT", 1800, 520, 2920);
  add("NT", 896, 640, 6144);
  add("NT", 232, 6000, 3072);
  add("NT", 3400, 2800, 440);
  add("NN", 1200, 4777, 800);
  add("TN", 2048, 1920, 1536);
  add("NT", 6144, 2304, 768);
  add("NT", 3001, 2503, 2001);
  add("NT", 4608, 5376, 3072);
  return shapes;
}

// From few channels on large images to many on small ones.
std::vector<TrialShape> StandardConvolutions(DType operands) {
  std::vector<TrialShape> shapes = {ShapeOfConv(operands, {1, 4, 8, 16})};
  for (ConvSizes sizes : std::initializer_list<ConvSizes>{{16, 24, 16, 32},
                                                          {8, 96, 8, 48, 5, 2},
                                                          {24, 40, 64, 64},
                                                          {48, 20, 96, 192, 3, 2},
                                                          {32, 24, 128, 128},
                                                          {40, 10, 384, 384}}) {
    for (const bool finds_weights : {false, true}) {
      sizes.finds_weights = finds_weights;
      shapes.push_back(ShapeOfConv(operands, sizes));
    }
  }
  return shapes;
}

// Causal, in both directions, with the usual heads, and enough of them to fill the device.
std::vector<Attention> StandardAttentions(DType operands, const PhysicalDevice& device) {
  constexpr int64_t kLength = 1024;
  const int64_t heads = std::clamp<int64_t>(device.compute_units / 2, 1, 64);
  std::vector<Attention> ops;
  for (const int64_t size : {64, 128}) {
    const View matrix = View::Packed(nullptr, operands, {1, heads, kLength, size});
    const View log_sums = View::Packed(nullptr, ArithmeticFor(operands), {1, heads, kLength, 2});
    Attention op{"Attention", matrix, matrix, matrix, matrix, log_sums, 1 / std::sqrt(size), 0, {}};
    ops.push_back(op);
    op.gradient = {matrix, matrix, matrix, matrix};
    ops.push_back(op);
  }
  return ops;
}

// Some are copied before they are multiplied, which a Plan can arrange only between real blocks.
void ForEachGemm(Conv op, OpenclDevice& device, const std::function<void(const Gemm&)>& visit) {
  Testbed testbed(device);
  op.Visit([&](View& view, Access) { view = testbed.Allocate(view); });
  testbed.Prepared({op}, [&](Plan& plan) { LowerToGemms(op, plan, visit); });
}

}  // namespace

std::vector<SearchTask> StandardTasks(DType operands, const OpenclDevice& device) {
  return {
      {.gemms = StandardMatMuls(operands), .is_standard = true, .share = 2},
      {.attentions = StandardAttentions(operands, Backend::Of(device).device), .is_standard = true},
      {.gemms = StandardConvolutions(operands), .is_standard = true}};
}

bool IsTunable(const Op& op) {
  if (const auto* attention = std::get_if<Attention>(&op.value)) return !HasFewQueries(*attention);
  if (const auto* conv = std::get_if<Conv>(&op.value))
    return conv->multiply_adds() > 0 && !conv->IsDepthwise();
  return std::holds_alternative<Gemm>(op.value);
}

std::vector<SearchTask> TasksFor(const std::vector<Op>& ops, OpenclDevice& device,
                                 std::vector<std::string>& rejections) {
  std::map<GemmClass, SearchTask> of_gemms;
  std::map<GemmClass, SearchTask> of_attentions;
  const auto add_gemm = [&](const Gemm& gemm) {
    const GemmProblem problem = ProblemOf(gemm, /*tensor_cores=*/false);
    std::vector<TrialShape>& shapes = of_gemms[problem.type].gemms;
    if (std::ranges::count(shapes, problem, &TrialShape::problem) == 0)
      shapes.push_back({problem, gemm.im2col});
  };
  for (const Op& op : ops) {
    if (const auto* gemm = std::get_if<Gemm>(&op.value)) add_gemm(*gemm);
    try {
      if (const auto* conv = std::get_if<Conv>(&op.value)) ForEachGemm(*conv, device, add_gemm);
    } catch (const OutOfMemory& error) {
      rejections.push_back(fmt::format("{}: {}", NameOf(op), error.what()));
    }
    const auto* attention = std::get_if<Attention>(&op.value);
    if (attention == nullptr) continue;
    std::vector<Attention>& alike =
        of_attentions[Backend::Of(device).dispatcher->ClassFor(*attention)].attentions;
    const auto is_same = [&](const Attention& each) {
      return ProblemOf(each) == ProblemOf(*attention);
    };
    if (std::ranges::none_of(alike, is_same)) alike.push_back(*attention);
  }
  // Attention has few kernels, and leaves the rest of its time to those that follow.
  std::vector<SearchTask> tasks;
  for (auto* by_class : {&of_attentions, &of_gemms}) {
    for (auto& [type, task] : *by_class) tasks.push_back(std::move(task));
  }
  return tasks;
}

}  // namespace cleat::internal::opencl
