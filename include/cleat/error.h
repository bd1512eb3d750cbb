#pragma once

#include <stdexcept>

namespace cleat {

// The base of everything that cleat throws. A message names the operation, the rule and the values.
// After any error but a lost device, the device stays usable.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// An argument, spec or file is wrong.
class InvalidArgument : public Error {
 public:
  using Error::Error;
};

// An axis, index or label is out of range.
class OutOfRange : public InvalidArgument {
 public:
  using InvalidArgument::InvalidArgument;
};

// A block does not fit, even after idle memory was given back.
class OutOfMemory : public Error {
 public:
  using Error::Error;
};

// The request is valid, but this machine or device cannot do it.
class Unsupported : public Error {
 public:
  using Error::Error;
};

// A driver call, a kernel build or queued work failed.
class DeviceFailure : public Error {
 public:
  using Error::Error;
};

}  // namespace cleat
