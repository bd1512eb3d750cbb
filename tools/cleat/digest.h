// Each digest is the same on every machine, and in every release: checkpoints hold some.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "cleat/files.h"

namespace cleat::command {

uint32_t DigestOf(std::string_view bytes);

// Of all the values in order, whatever their type, shape and format. It reads the file once, a
// piece at a time, and if that takes long it shows its progress under `name`.
std::string DigestOfValues(const TensorFile& file, const std::string& name);

// Of names, types and elements, which are row-major in host memory.
std::string DigestOfWeights(const std::map<std::string, Tensor>& weights);

}  // namespace cleat::command
