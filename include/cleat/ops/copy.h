// Moving elements. As in memcpy, the destination comes first. These ops alone also reach blocks
// that the device does not compute on, such as pinned ones and, from OpenCL, another device's.
#pragma once

#include "cleat/ops/expr.h"
#include "cleat/ops/view.h"

namespace cleat::ops {

// For views of one shape and any types, which may overlap. It converts as Formula::Store does.
void Copy(const Target& target, const View& destination, const View& source);

// Vectors of integers that choose along the first axis. Without one, rows are taken in order.
struct RowIndices {
  View gather = {};
  View scatter = {};  // If it repeats a row, what that row receives is unspecified.
};

// destination[scatter[i]] = source[gather[i]]. An index out of range leaves the row that it was for
// unspecified, and the next wait or read throws OutOfRange.
void CopyRows(const Target& target, const View& destination, const View& source,
              const RowIndices& rows);

void Fill(const Target& target, const View& destination, Scalar value);

// Copy from and to the host's own row-major elements of type `dtype`, which are yours again on
// return. Under Sequence::Record, Upload freezes the values and Download throws.
void Upload(const Target& target, const View& destination, const void* source, DType dtype);
void Download(const Target& target, void* destination, DType dtype, const View& source);

}  // namespace cleat::ops
