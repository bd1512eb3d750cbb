#include "base/message_reader.h"

#include <fmt/ranges.h>
#include <google/protobuf/descriptor.h>
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/message.h>
#include <google/protobuf/text_format.h>

#include <charconv>
#include <cmath>
#include <optional>
#include <utility>

#include "base/text.h"
#include "base/text_file.h"

namespace cleat::internal {
namespace {

namespace pb = google::protobuf;
using pb::FieldDescriptor;
using pb::io::Tokenizer;

constexpr int kMaxDepth = 32;

struct FirstError final : pb::io::ErrorCollector {
#if GOOGLE_PROTOBUF_VERSION >= 4022000
  void RecordError(int at, pb::io::ColumnNumber /*column*/, absl::string_view text) override {
#else
  void AddError(int at, pb::io::ColumnNumber /*column*/, const std::string& text) override {
#endif
    if (!error) error.emplace(at + 1, text);
  }

  std::optional<std::pair<int, std::string>> error;
};

// Protobuf's names for mistakes that people make often, and ours.
std::string Explain(const std::string& complaint) {
  if (complaint.find("non ascii") != std::string::npos) {
    return "a character that is not ASCII outside a string; if it is a curly quote, use \" instead";
  }
  if (complaint.find("Need space") != std::string::npos) {
    return "letters after a number; a size goes in quotes, as in \"4 GB\"";
  }
  if (complaint.find("octal") != std::string::npos) return "a number must not start with 0";
  return complaint;
}

std::string Expectation(const FieldDescriptor& field) {
  std::vector<std::string> names;
  switch (field.cpp_type()) {
    case FieldDescriptor::CPPTYPE_ENUM:
      for (int i = 0; i < field.enum_type()->value_count(); ++i) {
        names.emplace_back(field.enum_type()->value(i)->name());
      }
      return fmt::format("one of {}", fmt::join(names, ", "));
    case FieldDescriptor::CPPTYPE_BOOL:
      return "true or false";
    case FieldDescriptor::CPPTYPE_STRING:
      return "text in quotes";
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return "a finite number";
    case FieldDescriptor::CPPTYPE_UINT32:
      return "a whole number from 0 to 4294967295";
    default:
      return "a whole number, not negative";
  }
}

// Programs that write JSON often give 128.0 or 4e9 for a whole number.
std::string WithoutNeedlessFraction(const std::string& text) {
  double number = 0;
  const char* end = text.data() + text.size();
  const auto [rest, error] = std::from_chars(text.data(), end, number);
  const bool is_whole = error == std::errc() && rest == end && std::fabs(number) < 0x1p53 &&
                        number == std::trunc(number);
  return is_whole ? std::to_string(static_cast<int64_t>(number)) : text;
}

// Of the value that was read last.
bool IsFinite(const pb::Message& message, const FieldDescriptor& field) {
  if (field.cpp_type() != FieldDescriptor::CPPTYPE_DOUBLE) return true;
  const pb::Reflection& reflection = *message.GetReflection();
  if (!field.is_repeated()) return std::isfinite(reflection.GetDouble(message, &field));
  const int last = reflection.FieldSize(message, &field) - 1;
  return std::isfinite(reflection.GetRepeatedDouble(message, &field, last));
}

class Reader {
 public:
  Reader(std::string text, MessageOrigin& origin)
      : text_(std::move(text)),
        stream_(text_.data(), static_cast<int>(text_.size())),
        tokens_(&stream_, &errors_),
        origin_(origin) {
    tokens_.set_comment_style(Tokenizer::SH_COMMENT_STYLE);
    tokens_.set_allow_f_after_float(true);
  }

  void Read(pb::Message& message) {
    Advance();
    if (Take("{")) {  // JSON
      ReadFields(message, "", "}", 0);
      if (!AtEnd()) Refuse("expected the end after the closing }, got " + Shown());
    } else {
      ReadFields(message, "", "", 0);
    }
  }

 private:
  const Tokenizer::Token& token() { return tokens_.current(); }
  bool AtEnd() { return token().type == Tokenizer::TYPE_END; }
  std::string Shown() { return AtEnd() ? "the end" : token().text.substr(0, 60); }

  [[noreturn]] void Refuse(const std::string& cause) {
    Fail("{}:{}: {}", origin_.name, (AtEnd() ? tokens_.previous() : token()).line + 1, cause);
  }

  void Advance() {
    tokens_.Next();
    if (!errors_.error) return;
    Fail("{}:{}: {}", origin_.name, errors_.error->first, Explain(errors_.error->second));
  }

  bool Take(std::string_view symbol) {
    if (token().text != symbol) return false;
    Advance();
    return true;
  }

  // An identifier or number as it stands, or a string's contents.
  std::string Word() {
    std::string word = token().text;
    if (token().type == Tokenizer::TYPE_STRING) Tokenizer::ParseString(token().text, &word);
    return word;
  }

  const FieldDescriptor& FindField(const pb::Descriptor& type) {
    if (token().text == "/") Refuse("comments start with #, not with // or /*");
    if (token().type != Tokenizer::TYPE_IDENTIFIER && token().type != Tokenizer::TYPE_STRING) {
      Refuse("expected a field name, got " + Shown());
    }
    std::vector<std::string> names;
    for (int i = 0; i < type.field_count(); ++i) {
      const FieldDescriptor& field = *type.field(i);
      if (Word() == field.name() || Word() == field.json_name()) return field;
      names.emplace_back(field.name());
    }
    const std::string word = Word().substr(0, 60);
    const std::string nearest = Nearest(word, names);
    Refuse(fmt::format("{} has no field \"{}\"{}; it has {}", std::string(type.name()), word,
                       nearest.empty() ? "" : " (did you mean " + nearest + "?)",
                       names.empty() ? "none" : fmt::to_string(fmt::join(names, ", "))));
  }

  void RequireFirstMention(const pb::Message& message, const FieldDescriptor& field) {
    const pb::Reflection& reflection = *message.GetReflection();
    if (field.is_repeated()) return;
    if (reflection.HasField(message, &field)) Refuse(Word() + " is given twice");
    const pb::OneofDescriptor* choice = field.containing_oneof();
    if (choice != nullptr && reflection.HasOneof(message, choice)) {
      Refuse(fmt::format("{} and {} exclude each other",
                         std::string(reflection.GetOneofFieldDescriptor(message, choice)->name()),
                         Word()));
    }
  }

  void ReadFields(pb::Message& message, const std::string& prefix, std::string_view closer,
                  int depth) {
    if (depth > kMaxDepth) Refuse(fmt::format("messages may nest at most {} deep", kMaxDepth));
    const int opened = tokens_.previous().line + 1;
    while (closer.empty() ? !AtEnd() : !Take(closer)) {
      if (AtEnd()) Refuse(fmt::format("the message opened on line {} has no {}", opened, closer));
      const FieldDescriptor& field = FindField(*message.GetDescriptor());
      RequireFirstMention(message, field);
      const std::string path = prefix + std::string(field.name());
      origin_.lines.emplace(path, token().line + 1);
      Advance();
      if (!Take(":") && field.message_type() == nullptr) {
        Refuse(fmt::format("expected : after {}, got {}", path, Shown()));
      }
      if (field.is_repeated() && Take("[")) {
        for (; !Take("]"); Take(",")) ReadValue(message, field, path, depth);
      } else if (!Take("null")) {
        ReadValue(message, field, path, depth);
      }
      if (!Take(",")) Take(";");
    }
  }

  void ReadValue(pb::Message& message, const FieldDescriptor& field, std::string path, int depth) {
    const pb::Reflection& reflection = *message.GetReflection();
    if (field.is_repeated()) {
      path += fmt::format("[{}]", reflection.FieldSize(message, &field));
      origin_.lines.emplace(path, token().line + 1);
    }
    if (field.message_type() == nullptr) return ReadScalar(message, field, path);
    const std::string_view closer = token().text == "<" ? ">" : "}";
    if (!Take("{") && !Take("<"))
      Refuse(fmt::format("{} must be {{ ... }}, got {}", path, Shown()));
    ReadFields(field.is_repeated() ? *reflection.AddMessage(&message, &field)
                                   : *reflection.MutableMessage(&message, &field),
               path + ".", closer, depth + 1);
  }

  void ReadScalar(pb::Message& message, const FieldDescriptor& field, const std::string& path) {
    const std::string sign = Take("-") ? "-" : "";
    // JSON puts enum names and 64-bit numbers in quotes.
    const bool is_text = field.cpp_type() == FieldDescriptor::CPPTYPE_STRING;
    std::string value = sign + (is_text ? token().text : Word());
    if (const pb::EnumDescriptor* type = field.enum_type()) {
      const std::string wanted = Lowercase(std::exchange(value, "?"));
      for (int i = 0; i < type->value_count(); ++i) {
        const pb::EnumValueDescriptor& known = *type->value(i);
        if (wanted == Lowercase(known.name()) || wanted == std::to_string(known.number())) {
          value = known.name();
        }
      }
    } else if (!is_text && value.size() > 1 && value[0] == '0' && std::isdigit(value[1]) != 0) {
      Refuse(fmt::format("{} must not start with 0, got {}", path, value));
    }

    if (!is_text) value = WithoutNeedlessFraction(value);

    FirstError silence;
    pb::TextFormat::Parser parser;
    parser.RecordErrorsTo(&silence);
    if (!parser.ParseFieldValueFromString(value, &field, &message) || !IsFinite(message, field)) {
      Refuse(fmt::format("{} must be {}, got {}{}", path, Expectation(field), sign, Shown()));
    }
    const bool is_whole = token().type == Tokenizer::TYPE_INTEGER;
    Advance();
    if (is_whole && !field.is_repeated() && token().text == ",") {
      tokens_.Next();  // Its complaint about a leading zero would hide the real cause.
      if (token().type == Tokenizer::TYPE_INTEGER || token().type == Tokenizer::TYPE_FLOAT) {
        Refuse(path + " has a comma in its number; use a decimal point, and do not group digits");
      }
    }
  }

  const std::string text_;
  pb::io::ArrayInputStream stream_;
  FirstError errors_;
  Tokenizer tokens_;
  MessageOrigin& origin_;
};

// JSON may write "/" as "\/", which protobuf's tokenizer does not know.
std::string UnescapeSlashes(std::string_view text) {
  std::string result;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\\' && i + 1 < text.size() && text[++i] != '/') result += '\\';
    result += text[i];
  }
  return result;
}

}  // namespace

InvalidArgument MessageOrigin::Located(const FieldError& error) const {
  if (name.empty()) return InvalidArgument(error.what());
  // A field that is missing is reported at the message that should have it.
  std::string path = error.path;
  while (!path.empty() && !lines.contains(path)) {
    const size_t dot = path.rfind('.');
    path.resize(dot == std::string::npos ? 0 : dot);
  }
  return InvalidArgument(
      fmt::format("{}:{}: {}", name, path.empty() ? 1 : lines.at(path), error.what()));
}

MessageOrigin ReadMessage(std::string_view text, std::string name, pb::Message& message) {
  MessageOrigin origin{std::move(name), {}};
  message.Clear();
  Require(text.size() <= kMaxTextFileBytes, "{}: a spec, job or table may be at most {}",
          origin.name, ByteCount{kMaxTextFileBytes});
  try {
    Reader(UnescapeSlashes(DecodeText(text, origin.name)), origin).Read(message);
  } catch (...) {
    message.Clear();
    throw;
  }
  return origin;
}

MessageOrigin ReadMessageFile(const std::filesystem::path& path, pb::Message& message) {
  message.Clear();
  return ReadMessage(ReadTextFile(path), path.string(), message);
}

}  // namespace cleat::internal
