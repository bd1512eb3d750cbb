#include "tensor/files/shards.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "base/text_file.h"
#include "tensor/files/files.h"

namespace cleat::internal {

Shards ReadShardIndex(TensorReader& reader, const std::filesystem::path& folder) {
  using nlohmann::json;
  constexpr uint64_t kMostBytes = 32 << 20;
  constexpr int kDeepest = 16;
  // The length of a safetensors header may start with a brace too, but it ends in zeros.
  const std::string start = DecodeStart(reader.Peek());
  if (!Trim(start).starts_with('{') || start.find('\0') != std::string::npos) return {};
  reader.Require(reader.BytesLeft(kMostBytes + 1) <= kMostBytes,
                 "is JSON, and an index of shards may be at most {}", ByteCount{kMostBytes});
  const auto keeps = [&](int depth, json::parse_event_t event, const json& /*parsed*/) {
    reader.Require(depth <= kDeepest, "is JSON that nests more than {} deep", kDeepest);
    return event != json::parse_event_t::array_start &&
           (depth < 2 || event != json::parse_event_t::object_start);
  };
  const std::string text =
      DecodeText(reader.ReadText(reader.BytesLeft(), "the index"), reader.name());
  const json index = json::parse(text, keeps,
                                 /*allow_exceptions=*/false);
  const auto files = index.find("weight_map");
  reader.Require(
      files != index.end() && files->is_object() && !files->empty(),
      "is not a safetensors file, nor an index of shards: valid JSON with a `weight_map`");
  Shards shards;
  for (const auto& [name, file] : files->items()) {
    const std::filesystem::path path = file.is_string() ? file.get<std::string>() : "";
    reader.Require(!path.empty() && path.is_relative() &&
                       std::find(path.begin(), path.end(), "..") == path.end(),
                   "the shard of \"{}\" must be a file in the index's folder", name);
    shards[folder / path.lexically_normal()].insert(name);
  }
  return shards;
}

}  // namespace cleat::internal
