// Large models come as several safetensors files, with an index in JSON.
#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>

namespace cleat::internal {

class TensorReader;

// Each file, and the names of its tensors.
using Shards = std::map<std::filesystem::path, std::set<std::string>>;

// Empty, with the reader at the start, if the file is not a JSON object. `folder` holds it.
Shards ReadShardIndex(TensorReader& reader, const std::filesystem::path& folder);

}  // namespace cleat::internal
