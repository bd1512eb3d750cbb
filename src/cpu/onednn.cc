#include "cpu/onednn.h"

#include <array>
#include <bit>
#include <dnnl.hpp>
#include <map>
#include <mutex>

#include "device/parallel.h"

namespace cleat::internal::cpu {
namespace {

constexpr size_t kMostPrimitives = 1024;

struct Matmul {
  dnnl::matmul::primitive_desc description;
  dnnl::matmul primitive;
};

const dnnl::engine& TheEngine() {
  static const auto* const kEngine = new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return *kEngine;
}

dnnl::memory::desc Describe(const View& matrix) {
  const auto [transposed, pitch] = LayoutOf(matrix);
  return {
      {matrix.shape[1], matrix.shape[2]},
      matrix.dtype == DType::kBF16 ? dnnl::memory::data_type::bf16 : dnnl::memory::data_type::f32,
      transposed ? dnnl::memory::dims{1, pitch} : dnnl::memory::dims{pitch, 1}};
}

// Null if there is only the reference loop, or nothing.
std::shared_ptr<const Matmul> MakeMatmul(const Gemm& op) {
  dnnl::primitive_attr attributes;
  // With a scratchpad of its own, a primitive could run only on the thread that made it.
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  if (op.beta != 0) {
    dnnl::post_ops add_c;
    add_c.append_sum(static_cast<float>(op.beta));
    attributes.set_post_ops(add_c);
  }
#if DNNL_VERSION_MAJOR >= 3
  const dnnl::matmul::primitive_desc description(TheEngine(), Describe(op.a), Describe(op.b),
                                                 Describe(op.c), attributes, /*allow_empty=*/true);
#else
  const dnnl::matmul::primitive_desc description({Describe(op.a), Describe(op.b), Describe(op.c)},
                                                 attributes, TheEngine(), /*allow_empty=*/true);
#endif
  if (!description || std::string_view(description.impl_info_str()).starts_with("ref")) return {};
  return std::make_shared<const Matmul>(Matmul{description, dnnl::matmul(description)});
}

std::shared_ptr<const Matmul> MatmulFor(const Gemm& op, int threads) {
  using Key = std::array<int64_t, 10>;
  static std::mutex mutex;
  static auto* known = new std::map<Key, std::shared_ptr<const Matmul>>;
  const auto layout = [](const View& view) {
    return LayoutOf(view).pitch * (LayoutOf(view).transposed ? -1 : 1);
  };
  const Key key = {op.m(),
                   op.n(),
                   op.k(),
                   layout(op.a),
                   layout(op.b),
                   layout(op.c),
                   threads,
                   static_cast<int64_t>(op.a.dtype),
                   static_cast<int64_t>(op.c.dtype),
                   std::bit_cast<int64_t>(op.beta)};
  const std::lock_guard lock(mutex);
  if (const auto found = known->find(key); found != known->end()) return found->second;
  if (known->size() >= kMostPrimitives) known->clear();
  const ThreadCountScope scope(threads);
  std::shared_ptr<const Matmul> matmul = MakeMatmul(op);
  return (*known)[key] = std::move(matmul);
}

template <typename Call>
auto Translating(std::string_view op, const Call& call) {
  try {
    return call();
  } catch (const dnnl::error& error) {
    Require<OutOfMemory>(error.status != dnnl_out_of_memory, "{}: oneDNN is out of memory", op);
    Fail<DeviceFailure>("{}: oneDNN failed: {}", op, error.what());
  }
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

bool TryMatmulPrimitive(const Gemm& staged, int threads, Plan& plan) {
  if (staged.alpha != 1) return false;  // The two versions have no common way to say it.
  const auto matmul = Translating(staged.name, [&] { return MatmulFor(staged, threads); });
  if (!matmul) return false;
  const auto scratch_bytes = static_cast<int64_t>(matmul->description.scratchpad_desc().get_size());
  const View scratch = plan.Scratch(DType::kU8, {std::max<int64_t>(scratch_bytes, 1)});
  plan.Add(staged.a.dtype == DType::kBF16 ? "oneDNN, bf16" : "oneDNN", [=](Lane&) {
    const ThreadCountScope scope(threads);
    const dnnl::matmul::primitive_desc& description = matmul->description;
    Translating(staged.name, [&] {
      dnnl::stream stream(TheEngine());
      matmul->primitive.execute(
          stream,
          {{DNNL_ARG_SRC, {description.src_desc(), TheEngine(), staged.a.host()}},
           {DNNL_ARG_WEIGHTS, {description.weights_desc(), TheEngine(), staged.b.host()}},
           {DNNL_ARG_DST, {description.dst_desc(), TheEngine(), staged.c.host()}},
           {DNNL_ARG_SCRATCHPAD, {description.scratchpad_desc(), TheEngine(), scratch.host()}}});
      stream.wait();
    });
  });
  return true;
}

}  // namespace cleat::internal::cpu
