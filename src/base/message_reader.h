// Reads a protobuf message from text format or JSON.
//
// Protobuf supplies the tokens and parses the values, but the fields are walked here: its JSON
// parser gives no line numbers, and its text parser reads 010 as 8 and refuses `gpu` for GPU.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>

#include "base/field_error.h"

namespace google::protobuf {
class Message;
}  // namespace google::protobuf

namespace cleat::internal {

// Where a message and each of its fields came from.
struct MessageOrigin {
  // Calls `use`, and turns a FieldError from it into one that starts with "FILE:LINE: ". `prefix`
  // is the path of the part of the message that `use` works on.
  template <typename Use>
  auto Locate(const Use& use, std::string_view prefix = "") const {
    try {
      return use();
    } catch (const FieldError& error) {
      throw Located(FieldError(std::string(prefix) + error.path, error.cause));
    }
  }

  InvalidArgument Located(const FieldError& error) const;

  std::string name;
  std::map<std::string, int> lines;  // By field path.
};

// Both throw InvalidArgument with name, line and cause, and then leave `message` empty.
MessageOrigin ReadMessage(std::string_view text, std::string name,
                          google::protobuf::Message& message);
MessageOrigin ReadMessageFile(const std::filesystem::path& path,
                              google::protobuf::Message& message);

}  // namespace cleat::internal
