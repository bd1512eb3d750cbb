#include "opencl/gemm/tensor_maps.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "device/engine.h"
#include "opencl/gemm/cost.h"
#include "opencl/runtime/errors.h"

namespace cleat::internal::opencl {
namespace {

constexpr size_t kMaxCachedMaps = 1024;

// Stored, in cl/nvidia/tensor_maps.cl, of an operand [batches, m or n, k]. It must be that way
// round, as the kernel sees it, because a single row or column fits either layout.
std::array<int64_t, 6> StoredFormOf(const View& matrix) {
  const bool transposed = LayoutOf(matrix).transposed;
  // Only that of a single row can need rounding.
  const int64_t pitch =
      RoundUp(LayoutOf(matrix).pitch, kChunkBytes / static_cast<int64_t>(SizeOf(matrix.dtype)));
  const int64_t rows = matrix.shape[transposed ? 2 : 1];
  const int64_t columns = matrix.shape[transposed ? 1 : 2];
  const bool has_batches = matrix.shape[0] > 1 && matrix.strides[0] != 0;
  return {matrix.offset, pitch, has_batches ? matrix.strides[0] : pitch * rows,
          columns,       rows,  has_batches ? matrix.shape[0] : 1};
}

}  // namespace

KernelCall BindTensorMaps(const Backend& backend, const Gemm& lowered, _cl_mem* maps) {
  const DType operands = lowered.a.dtype;
  KernelCall call(backend.Kernel({'t', static_cast<char>(operands)}, "encode_maps", [&] {
    ProgramSource source = backend.NewProgram("tensor maps", DType::kF32);
    IncludeHopper(source, operands);
    source.Include({"nvidia/tensor_maps.cl"});
    return source;
  }));
  call.With(lowered.a, StoredFormOf(lowered.a), lowered.b, StoredFormOf(lowered.b.Transposed()),
            maps);
  return call;
}

std::shared_ptr<TensorMapCache::Maps> TensorMapCache::For(const Gemm& lowered, Plan& plan) {
  std::array<int64_t, 15> key = {static_cast<int64_t>(lowered.a.dtype)};
  int64_t* end = key.begin() + 1;
  for (const View& operand : {lowered.a, lowered.b.Transposed()}) {
    *end++ = static_cast<int64_t>(operand.block->memory().id);
    end = std::ranges::copy(StoredFormOf(operand), end).out;
  }
  const std::lock_guard lock(mutex_);
  auto known = maps_.find(key);
  if (known == maps_.end()) {
    if (maps_.size() >= kMaxCachedMaps) maps_.clear();  // Sequences hold their own.
    BlockHandle block = plan.engine().NewBlock(kTensorMapsBytes, Place::kDevice);
    known = maps_.emplace(key, std::make_shared<Maps>(Maps{std::move(block)})).first;
  }
  plan.Writes(*known->second->block);
  return known->second;
}

std::string RetargetToSm90a(std::string ptx) {
  constexpr std::string_view kTarget = ".target sm_90";
  constexpr std::string_view kPrefix = "//sm90a ";
  const size_t target = ptx.find(kTarget);
  Require<BuildFailure>(target != std::string::npos && ptx.find(kPrefix) != std::string::npos,
                        "this driver's program binary is not the sm_90 PTX that we can edit");
  if (ptx[target + kTarget.size()] != 'a') ptx.insert(target + kTarget.size(), 1, 'a');
  for (size_t at = 0; (at = ptx.find(kPrefix, at)) != std::string::npos;) {
    ptx.erase(at, kPrefix.size());
  }
  return ptx;
}

void IncludeHopper(ProgramSource& source, DType operands) {
  source.rewrite_binary = RetargetToSm90a;
  source.Define("IN_BYTES", SizeOf(operands));
  source.Define("IS_F16", operands == DType::kF16);
  source.Include({"nvidia/hopper.cl"});
}

}  // namespace cleat::internal::opencl
