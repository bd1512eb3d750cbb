#include "cpu/onednn.h"

#include <array>
#include <bit>
#include <dnnl.hpp>
#include <map>
#include <mutex>

#include "cpu/onednn_adapter.h"
#include "device/parallel.h"

namespace cleat::internal::cpu {
namespace {

struct Matmul {
  dnnl::matmul::primitive_desc description;
  dnnl::matmul primitive;
};

dnnl::memory::desc Describe(const View& matrix) {
  const auto [transposed, pitch] = LayoutOf(matrix);
  return {{matrix.shape[1], matrix.shape[2]},
          OneDnnType(matrix.dtype),
          transposed ? dnnl::memory::dims{1, pitch} : dnnl::memory::dims{pitch, 1}};
}

// Null if there is only the reference loop, or nothing.
std::shared_ptr<const Matmul> MakeMatmul(const Gemm& op) {
  dnnl::primitive_attr attributes;
  if (op.beta != 0) {
    dnnl::post_ops add_c;
    add_c.append_sum(static_cast<float>(op.beta));
    attributes.set_post_ops(add_c);
  }
  const auto description = DescribePrimitive<dnnl::matmul>(
      std::tuple(Describe(op.a), Describe(op.b), Describe(op.c)), attributes);
  if (!description) return {};
  return std::make_shared<const Matmul>(Matmul{description, dnnl::matmul(description)});
}

std::shared_ptr<const Matmul> MatmulFor(const Gemm& op) {
  const auto layout = [](const View& view) {
    return LayoutOf(view).pitch * (LayoutOf(view).transposed ? -1 : 1);
  };
  const std::vector<int64_t> key = {op.m(),
                                    op.n(),
                                    op.k(),
                                    layout(op.a),
                                    layout(op.b),
                                    layout(op.c),
                                    static_cast<int64_t>(op.a.dtype),
                                    static_cast<int64_t>(op.c.dtype),
                                    std::bit_cast<int64_t>(op.beta)};
  return Remembered<Matmul>(key, [&] {
    const SingleThreadScope scope;
    return MakeMatmul(op);
  });
}

}  // namespace

std::string OneDnnVersion() {
  const dnnl_version_t& version = *dnnl_version();
  return fmt::format("oneDNN {}.{}.{}", version.major, version.minor, version.patch);
}

bool HasNativeBf16() {
  // Each set's value has the bits of those that it includes. Plain AVX-512 only emulates bf16.
  constexpr auto kWanted = static_cast<unsigned>(dnnl::cpu_isa::avx512_core_bf16);
  static const bool kHas =
      (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & kWanted) == kWanted;
  return kHas;
}

bool TryMatmulPrimitive(const Gemm& lowered, Plan& plan) {
  if (lowered.alpha != 1) return false;  // The two versions have no common way to say it.
  const auto matmul = Translating(lowered.name, [&] { return MatmulFor(lowered); });
  if (!matmul) return false;
  const auto scratch_bytes = static_cast<int64_t>(matmul->description.scratchpad_desc().get_size());
  const View scratch = plan.Scratch(DType::kU8, {std::max<int64_t>(scratch_bytes, 1)});
  plan.Add(lowered.a.dtype == DType::kBF16 ? "oneDNN, bf16" : "oneDNN", [=](Lane&) {
    const SingleThreadScope scope;
    const dnnl::matmul::primitive_desc& description = matmul->description;
    Translating(lowered.name, [&] {
      dnnl::stream stream(TheEngine());
      matmul->primitive.execute(
          stream,
          {{DNNL_ARG_SRC, {description.src_desc(), TheEngine(), lowered.a.host()}},
           {DNNL_ARG_WEIGHTS, {description.weights_desc(), TheEngine(), lowered.b.host()}},
           {DNNL_ARG_DST, {description.dst_desc(), TheEngine(), lowered.c.host()}},
           {DNNL_ARG_SCRATCHPAD, {description.scratchpad_desc(), TheEngine(), scratch.host()}}});
      stream.wait();
    });
  });
  return true;
}

}  // namespace cleat::internal::cpu
