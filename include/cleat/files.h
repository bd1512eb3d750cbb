// Tensors in the files of other frameworks.
//
// Loading gives row-major tensors. Integers of a width that cleat lacks are widened: i8, i16 and
// u16 to i32, and u32 to i64. It throws InvalidArgument, naming the file and the cause, before it
// takes any memory for elements.
//
// Saving waits for the tensors, and replaces the file in one step. If it fails it throws Error, and
// the file is as it was.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "cleat/tensor.h"

namespace cleat {

struct Safetensors {
  std::map<std::string, Tensor> tensors;
  std::map<std::string, std::string> metadata = {};
};

Safetensors LoadSafetensors(const std::shared_ptr<Device>& device,
                            const std::filesystem::path& path, Place place = Place::kDevice);

// Names and metadata must be UTF-8. The tensors may be on any devices.
void SaveSafetensors(const std::filesystem::path& path, const Safetensors& contents);

// NumPy's format, in any version, byte order and axis order.
Tensor LoadNpy(const std::shared_ptr<Device>& device, const std::filesystem::path& path,
               Place place = Place::kDevice);

// NumPy has no bf16.
void SaveNpy(const std::filesystem::path& path, const Tensor& tensor);

}  // namespace cleat
