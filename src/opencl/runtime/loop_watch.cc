#include "opencl/runtime/loop_watch.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <optional>

#include "base/text.h"

namespace cleat::internal::opencl {
namespace {

constexpr cl_int kLastTurns = 2;
constexpr size_t kNowhere = std::string_view::npos;
constexpr std::string_view kBlanks = " \t\r\n";

constexpr std::string_view kParameter = ", cleat_words cleat_watch";
constexpr std::string_view kStartOfBody =
    "\n#define return if (cleat_take_last_turns(cleat_watch), 0) {} else return\n";
constexpr std::string_view kEndOfBody = "\nreturn;\n#undef return\n";

// With spaces in place of comments and quoted text.
std::string OnlyCode(std::string text) {
  for (size_t at = 0; (at = text.find_first_of("/\"'", at)) != kNowhere; ++at) {
    size_t last = at;
    if (text.compare(at, 2, "//") == 0) {
      last = text.find('\n', at);
    } else if (text.compare(at, 2, "/*") == 0) {
      last = std::min(text.find("*/", at + 2), text.size()) + 1;
    } else if (text[at] != '/') {
      while (++last < text.size() && text[last] != text[at]) last += text[last] == '\\' ? 1 : 0;
    }
    if (last > at) std::fill(&text[at], &text[std::min(last, text.size() - 1) + 1], ' ');
  }
  return text;
}

// The end of the next place, from `start` on, where `word` is not part of a longer name.
size_t FindWord(std::string_view text, std::string_view word, size_t start = 0) {
  const auto is_in_name = [&](size_t at) {
    return at < text.size() && (std::isalnum(static_cast<uint8_t>(text[at])) || text[at] == '_');
  };
  for (size_t at = start; (at = text.find(word, at)) != kNowhere; ++at) {
    if (!is_in_name(at - 1) && !is_in_name(at + word.size())) return at + word.size();
  }
  return kNowhere;
}

// Where the pair of `brackets` that comes next, from `start` on, opens and closes.
std::optional<std::pair<size_t, size_t>> NextPair(std::string_view code, size_t start,
                                                  std::string_view brackets) {
  const size_t opening = code.find_first_not_of(kBlanks, start);
  if (opening == kNowhere || code[opening] != brackets[0]) return std::nullopt;
  int depth = 0;
  for (size_t at = opening; at != kNowhere; at = code.find_first_of(brackets, at + 1)) {
    depth += code[at] == brackets[0] ? 1 : -1;
    if (depth == 0) return std::pair(opening, at);
  }
  return std::nullopt;
}

}  // namespace

bool AddLoopWatch(ProgramSource& source, std::string_view kernel) {
  const std::string code = OnlyCode(source.text);
  const auto has = [&](std::string_view word) { return FindWord(code, word) != kNowhere; };
  if (!has("for") && !has("while") && !has("goto") && !has("include")) return false;
  std::string text;
  size_t copied = 0;
  const auto insert = [&](size_t at, std::string_view more) {
    text.append(source.text, copied, at - copied).append(more);
    copied = at;
  };
  // There may be several definitions, for the preprocessor to choose from.
  for (size_t at = 0; (at = FindWord(code, kernel, std::max(at, copied))) != kNowhere;) {
    const auto list = NextPair(code, at, "()");
    const auto body = list ? NextPair(code, list->second + 1, "{}") : std::nullopt;
    if (!body) continue;
    const auto parameters =
        std::string_view(code).substr(list->first + 1, list->second - list->first - 1);
    if (Trim(parameters).empty() || Trim(parameters) == "void") return false;  // It has no results.
    insert(list->second, kParameter);
    insert(body->first + 1, kStartOfBody);
    insert(body->second, kEndOfBody);
  }
  Require<Unsupported>(copied > 0,
                       "Kernel \"{0}\": llvmpipe cuts long loops short, and to notice that, cleat "
                       "must find `{0}(...) {{...}}` written out in the source",
                       kernel);
  insert(code.size(), "");
  source.text.clear();
  source.Define("CLEAT_LAST_TURNS", kLastTurns);
  source.Include({"runtime/loop_watch.cl"});
  source.text += "#line 1\n" + text;
  return true;
}

void LaunchWatched(cl_command_queue queue, cl_kernel kernel, cl_uint parameter,
                   std::string_view name, const std::function<void()>& launch) {
  const cl::CommandQueue commands(queue, /*retainObject=*/true);
  std::array<cl_int, 2> words = {kLastTurns, 0};
  cl_int status = CL_SUCCESS;
  const cl::Buffer watch(InfoOf<CL_QUEUE_CONTEXT>(commands), CL_MEM_COPY_HOST_PTR, sizeof words,
                         words.data(), &status);
  Check(status, "clCreateBuffer");
  Check(clSetKernelArg(kernel, parameter, sizeof(cl_mem), &watch()), "clSetKernelArg");
  launch();
  Check(commands.enqueueReadBuffer(watch, CL_TRUE, 0, sizeof words, words.data()),
        "clEnqueueReadBuffer");
  Require<Unsupported>(words[1] == 0,
                       "The kernel \"{}\" needs more than the 65,535 turns of loops that llvmpipe "
                       "gives a work-item; use smaller sizes, or PoCL for OpenCL on the CPU",
                       name);
}

}  // namespace cleat::internal::opencl
