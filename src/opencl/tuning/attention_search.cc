#include "opencl/tuning/attention_search.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <random>

#include "ir/elements.h"
#include "opencl/gemm/dispatcher.h"
#include "opencl/ops/attention.h"

namespace cleat::internal::opencl {
namespace {

// Seeded values from -1 to 1, or for a mask that is not added, ones.
std::vector<std::byte> RandomElements(DType dtype, unsigned seed) {
  constexpr int64_t kPeriod = Testbed::kPeriod;
  std::minstd_rand random(seed);
  std::vector<double> values(kPeriod, 1);
  if (IsFloating(dtype))
    std::ranges::generate(values, [&] { return std::uniform_real_distribution(-1.0)(random); });
  std::vector<std::byte> bytes(kPeriod * SizeOf(dtype));
  StorerFor(dtype, DType::kF64)(bytes.data(), 1, values.data(), 1, kPeriod);
  return bytes;
}

// An attention on the device. Every kernel has passed a small known case, and here it must also
// agree with the first one, which is the kernel in use.
class AttentionTrial {
 public:
  AttentionTrial(OpenclDevice& device, const Attention& layout)
      : backend_(Backend::Of(device)), testbed_(device), op_(layout) {
    unsigned seed = 0;
    op_.Visit([&](View& view, Access) {
      view = testbed_.Allocate(view);
      testbed_.Repeat(view, RandomElements(view.dtype, ++seed));
    });
    if (!op_.gradient) return;
    Attention forward = op_;
    forward.gradient.reset();
    forward.dscores.reset();
    testbed_.Run(testbed_.Prepared({forward}, [&](Plan& plan) { plan.Add({forward}); }));
  }

  const Attention& op() const { return op_; }

  // Throws DeviceFailure if the kernels do not build or run, or else WrongResult.
  double Microseconds(const AttentionBlocks& blocks, double mark_us) {
    const Work work = testbed_.Prepared({op_}, [&](Plan& plan) {
      if (!TryPrepare(op_, blocks, backend_, plan).empty())
        throw DeviceFailure("it did not build, or failed its check");
    });
    const std::vector<View> results =
        op_.gradient ? std::vector{op_.gradient->dq, op_.gradient->dk, op_.gradient->dv}
                     : std::vector{op_.y};
    for (const View& result : results) testbed_.Poison(result);
    testbed_.Run(work);
    for (size_t i = 0; i < results.size(); ++i) {
      const std::vector<float> values = ValuesOf(results[i]);
      if (i == expected_.size()) expected_.push_back(values);
      if (!Agree(values, expected_[i])) throw WrongResult("it disagreed with the kernel in use");
    }
    return testbed_.Microseconds(work, mark_us);
  }

 private:
  // Of its whole block, in which the gaps are NaN.
  std::vector<float> ValuesOf(const View& view) {
    const std::vector<std::byte> bytes = testbed_.Download(view);
    std::vector<float> values(bytes.size() / SizeOf(view.dtype));
    LoaderFor(view.dtype, DType::kF32)(values.data(), 1, bytes.data(), 1, std::ssize(values));
    return values;
  }

  bool Agree(const std::vector<float>& values, const std::vector<float>& expected) const {
    float largest = 0;
    for (const float value : expected) largest = std::fmax(largest, std::fabs(value));
    const float tolerance = largest * (SizeOf(op_.q.dtype) == 2 ? 0x1p-4F : 0x1p-10F);
    return std::ranges::equal(values, expected, [&](float a, float b) {
      return std::isnan(a) ? std::isnan(b) : std::fabs(a - b) <= tolerance;
    });
  }

  const Backend& backend_;
  Testbed testbed_;
  Attention op_;
  std::vector<std::vector<float>> expected_;
};

class AttentionSearch {
 public:
  AttentionSearch(OpenclDevice& device, const Attention& layout)
      : trial_(device, layout), candidates_(BlocksFor(trial_.op(), Backend::Of(device))) {}

  // Returns false once there is no kernel left.
  bool Step(Findings& findings) {
    if (candidates_.empty()) return false;
    // The kernel in use comes first, and then each family's usual one.
    auto next = std::ranges::find(candidates_, false, &AttentionBlocks::needs_tuning);
    if (!place_ || next == candidates_.end()) next = candidates_.begin();
    const AttentionBlocks blocks = std::move(*next);
    candidates_.erase(next);
    ++findings.tried;
    try {
      const double microseconds =
          trial_.Microseconds(blocks, place_ ? Best(findings).microseconds : 0);
      Keep(blocks.kernel, microseconds, findings);
      if (blocks.needs_tuning) return true;
      // Its family's other usual kernels are only for devices that cannot run this one. The rest
      // are not worth building if it lags far behind.
      const bool lags = microseconds > 2 * Best(findings).microseconds;
      std::erase_if(candidates_, [&](const AttentionBlocks& each) {
        return each.kernel.family == blocks.kernel.family && (lags || !each.needs_tuning);
      });
    } catch (const OutOfMemory&) {  // For its scratch, which says nothing of the kernel.
    } catch (const DeviceFailure& error) {
      findings.rejections.push_back(
          fmt::format("attention by {}: {}", ToString(blocks.kernel), error.what()));
    }
    return true;
  }

 private:
  MeasuredAttention& Best(Findings& findings) const { return findings.attentions[*place_].after; }

  void Keep(const AttentionKernel& kernel, double microseconds, Findings& findings) {
    const Attention& op = trial_.op();
    const MeasuredAttention measured{ProblemOf(op), kernel, microseconds};
    if (!place_) {
      place_ = findings.attentions.size();
      findings.attentions.push_back({measured, measured});
    } else if (microseconds < kClearGain * Best(findings).microseconds) {
      Best(findings) = measured;
    }
  }

  AttentionTrial trial_;
  std::vector<AttentionBlocks> candidates_;
  std::optional<size_t> place_;  // Among the findings.
};

}  // namespace

void SearchAttentionKernels(OpenclDevice& device, const SearchTask& task,
                            const std::function<bool()>& is_over,
                            const std::function<void(const Findings&)>& publish) {
  Findings findings;
  findings.type = Backend::Of(device).dispatcher->ClassFor(task.attentions[0]);
  std::deque<std::optional<AttentionSearch>> searches;
  for (bool goes_on = true; goes_on;) {
    goes_on = false;
    for (size_t i = 0; i < task.attentions.size() && !is_over(); ++i) {
      try {
        if (i == searches.size()) searches.emplace_back().emplace(device, task.attentions[i]);
      } catch (const Error& error) {  // Such as a lack of memory. The other tasks may do without.
        findings.rejections.push_back(
            fmt::format("{}: {}", ToString(ProblemOf(task.attentions[i])), error.what()));
      }
      std::optional<AttentionSearch>& search = searches[i];
      goes_on |= search && search->Step(findings);
      publish(findings);
    }
  }
}

}  // namespace cleat::internal::opencl
