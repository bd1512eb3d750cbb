// Each digest is the same on every machine, and in every release: checkpoints hold some.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "cleat/files.h"
#include "cleat/job.h"

namespace cleat::internal::job {

uint32_t DigestOf(std::string_view bytes);

// Of all the values in order, whatever their type, shape and format. It reads the file once, a
// piece at a time, and reports to on_reading under `name`.
std::string DigestOfValues(const TensorFile& file, const std::string& name,
                           const cleat::job::TrainCallbacks& callbacks);

// Of names, types and elements, which are row-major in host memory.
std::string DigestOfWeights(const std::map<std::string, Tensor>& weights);

}  // namespace cleat::internal::job
