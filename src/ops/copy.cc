#include "cleat/ops/copy.h"

#include "ir/elements.h"
#include "ops/call.h"

namespace cleat::ops {

void Copy(const Target& target, const View& destination, const View& source) {
  const Call call(target, "Copy");
  call.Copy(Given(call.name(), "destination", destination), Given(call.name(), "source", source));
}

void CopyRows(const Target& target, const View& destination, const View& source,
              const RowIndices& rows) {
  const Call call(target, "CopyRows");
  const auto list = [](const View& indices) {
    return indices.defined() ? std::optional(ToIr(indices)) : std::nullopt;
  };
  call.Run({ir::Copy{call.name(), Given(call.name(), "destination", destination),
                     Given(call.name(), "source", source), list(rows.gather), list(rows.scatter)}});
}

void Fill(const Target& target, const View& destination, Scalar value) {
  const Call call(target, "Fill");
  const ir::View filled = Given(call.name(), "destination", destination);
  if (destination.block()->place() == Place::kDevice || call.engine().is_host()) {
    return call.Fill(filled, value);
  }
  // No kernel reaches the host's memory, so the host repeats one element.
  const ir::BlockHandle one = call.engine().NewBlock(SizeOf(filled.dtype), Place::kHost);
  const DType arithmetic = IsFloating(filled.dtype) ? DType::kF64 : DType::kI64;
  const Scalar number = ForStorage(value, filled.dtype);
  ir::StorerFor(filled.dtype, arithmetic)(
      one->mutable_data(), 1,
      arithmetic == DType::kF64 ? static_cast<const void*>(&number.real) : &number.integer, 1, 1);
  call.Copy(filled,
            ir::View::Packed(one.get(), filled.dtype, {}).BroadcastTo(call.name(), filled.shape));
}

void Upload(const Target& target, const View& destination, const void* source, DType dtype) {
  const Call call(target, "Upload");
  call.engine().Upload(call.name(), Given(call.name(), "destination", destination), source, dtype);
}

void Download(const Target& target, void* destination, DType dtype, const View& source) {
  const Call call(target, "Download");
  call.engine().Download(call.name(), destination, dtype, Given(call.name(), "source", source));
}

}  // namespace cleat::ops
