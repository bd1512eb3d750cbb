// Finds an OpenCL device's fastest kernels for matmuls, convolutions and attention, and saves them
// in its tuning table.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "cleat/device.h"
#include "cleat/dtype.h"

namespace cleat {

namespace internal {
struct Op;
}  // namespace internal

// One matmul, convolution or attention that was timed.
struct TunedMatMul {
  // A matmul's m, n and k, and which operands are transposed: "128x512x784 NT". A convolution is
  // named for its matmul, after "conv". Attention has its queries, keys and head size, as in
  // "attention 512x512x64 backward".
  std::string name;
  std::string before;  // The kernel that the device was using.
  std::string after;   // The fastest one found, among those that the spec allows.
  double before_us = 0;
  double after_us = 0;
};

struct TuneResult {
  std::string device;  // The maker's name for it.
  std::string table;   // The file's path.
  // Empty if there was no time to build even one kernel.
  std::vector<TunedMatMul> matmuls;
  // Kernels that did not build or gave a wrong result, each with the reason.
  std::vector<std::string> rejections;
  int64_t kernels_tried = 0;
  bool has_ratings = false;  // Whether it has also rated kernels for shapes that it did not time.
  bool is_final = false;     // Whether the search is over, and all of this is saved.
  double seconds = 0;        // Since Tune was called.
};

struct TuneOptions {
  // From 0 to 86,400. With 0 it only makes sure that the device can be tuned and the table saved.
  double seconds = 120;
  // Called on the calling thread with what has been found so far: at the start, about 20 times a
  // second, and at least once when that is final. Returning false stops the search early. So does
  // an exception, which Tune passes on.
  std::function<bool(const TuneResult&)> progress = {};
};

// The types, sizes and layouts of some matmuls, convolutions and attentions, without their data.
class MatMulShapes {
 public:
  // Of what the calling thread has recorded so far, on any device. Call it inside Sequence::Record,
  // after the work that you care about; elsewhere it throws InvalidArgument.
  static MatMulShapes Recorded();

 private:
  friend TuneResult Tune(const std::shared_ptr<Device>&, const MatMulShapes&, const TuneOptions&);

  std::shared_ptr<const std::vector<internal::Op>> ops_;
};

// Times kernels on matmuls, convolutions and attentions of `dtype`, to choose them for any shape.
// The result is added to the file that the spec's `tuning_table` names, every ten seconds and at
// the end, even after an error. It holds for devices that are opened later; `device` keeps its
// kernels. A file there that is damaged, or is for another device, is first renamed to end in
// ".old".
//
// A driver's compiler cannot be interrupted, so Tune may return some seconds after it has stopped.
// Other work on the machine spoils the timings. It heeds SetInterruptCheck.
//
// Throws InvalidArgument if `device` is not an OpenCL device, its spec names no table, `dtype`
// is not floating-point, or a Sequence is being recorded; Unsupported if the device lacks the type;
// Error if it cannot save.
TuneResult Tune(const std::shared_ptr<Device>& device, DType dtype,
                const TuneOptions& options = {});

// The same for exactly these shapes, of which there must be some. It makes no ratings.
TuneResult Tune(const std::shared_ptr<Device>& device, const MatMulShapes& shapes,
                const TuneOptions& options = {});

}  // namespace cleat
