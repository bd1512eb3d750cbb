#include "tune/problems.h"

#include <algorithm>

#include "cleat/cleat.h"
#include "cleat/nn/optimizer.h"
#include "device/recorder.h"
#include "samples.h"

namespace cleat::command {

using internal::View;
using internal::opencl::GemmProblem;

std::vector<GemmProblem> StandardProblems(DType operands) {
  std::vector<GemmProblem> problems;
  const auto add = [&](std::string_view layout, int64_t m, int64_t n, int64_t k) {
    const auto packed = [&](int64_t rows, int64_t columns, char how) {
      return how == 'T' ? View::Packed(nullptr, operands, {columns, rows}).Transposed()
                        : View::Packed(nullptr, operands, {rows, columns});
    };
    const internal::Gemm op{"", packed(m, k, layout[0]), packed(k, n, layout[1]),
                            packed(m, n, 'N')};
    problems.push_back(internal::opencl::ProblemOf(op, /*tensor_cores=*/false));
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
  return problems;
}

// Ops are the same on every device, and on the CPU nothing has to be compiled first.
std::vector<GemmProblem> ProblemsOf(const JobFile& file) {
  const std::shared_ptr<Device> cpu = OpenDevice("cpu");
  const Samples samples = Samples::ForTraining(file);
  Model model(file, cpu, samples.inputs.shape());
  const std::unique_ptr<nn::Optimizer> optimizer = file.MakeOptimizer(model.layers());
  const auto batch_of = [&](const TensorFile& all) {
    Shape shape = all.shape();
    shape[0] = std::min<int64_t>(shape[0], file.job().batch_size());
    return Tensor(cpu, shape, all.dtype());
  };
  samples.Check(model);
  const nn::Batch batch{batch_of(samples.inputs), batch_of(samples.labels)};

  std::vector<GemmProblem> problems;
  Sequence(cpu).Record([&] {
    model.Loss(model.Forward(batch.inputs), batch.labels).Backward();
    for (const internal::Step& step : internal::Recorder::Current()->steps) {
      const auto* gemm = step.op ? std::get_if<internal::Gemm>(&step.op->value) : nullptr;
      if (gemm == nullptr) continue;
      const GemmProblem problem = internal::opencl::ProblemOf(*gemm, /*tensor_cores=*/false);
      if (std::ranges::count(problems, problem) == 0) problems.push_back(problem);
    }
  });
  return problems;
}

}  // namespace cleat::command
