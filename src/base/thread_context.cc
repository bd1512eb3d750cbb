#include "cleat/thread_context.h"

#include <utility>

#include "base/require.h"

namespace cleat {
namespace {

constinit thread_local ThreadContext current;

}  // namespace

ThreadContext& ThreadContext::Current() { return current; }

ThreadContextScope::ThreadContextScope(const ThreadContext& context) : own_(current) {
  current = context;
}

ThreadContextScope::~ThreadContextScope() { current = own_; }

ArithmeticScope::ArithmeticScope(std::optional<DType> dtype) {
  const DType asked = dtype.value_or(DType::kF32);
  internal::Require(asked == DType::kF32 || asked == DType::kF64,
                    "ArithmeticScope: arithmetic is in f32 or f64, got {}", asked);
  outer_ = std::exchange(current.arithmetic_, dtype);
}

ArithmeticScope::~ArithmeticScope() { current.arithmetic_ = outer_; }

DType ArithmeticOf(DType storage) {
  const DType usual = ArithmeticFor(storage);
  return IsFloating(storage) ? current.arithmetic().value_or(usual) : usual;
}

}  // namespace cleat
