// A kernel reaches a buffer only through an argument, so a launch takes as many members as the
// driver's limit on arguments allows. What they have in common is passed once.
#include <algorithm>
#include <bit>

#include "base/arithmetic.h"
#include "opencl/programs/formula_kernel.h"

namespace cleat::internal::opencl {
namespace {

// Beside this much work, a launch costs little.
constexpr int64_t kFewestElementsAlone = 1 << 22;
constexpr size_t kMostMembers = 32;

// One argument's value for each member.
struct Column {
  bool is_pointer;
  std::vector<int64_t> values = {};
  std::vector<uint8_t> variables = {};  // That take it, by their place in NameOf.
  bool is_common = false;
};

// A Map of one aligned vector, which the kernel is generated from. An operand is a single element
// only if it is in every member.
Map ModelOf(std::vector<Map>& maps) {
  Map model = maps[0];
  model.formula.domain = {kVectorWidth};
  std::vector<View*> operands;
  model.Visit([&](View& view, Access access) {
    view = {view.block, view.dtype, 0, {kVectorWidth}, {access == Access::kWrite ? 1 : 0}};
    operands.push_back(&view);
  });
  for (Map& map : maps) {
    map.Visit([operand = operands.begin()](const View& view, Access) mutable {
      (*operand++)->strides[0] |= static_cast<int64_t>(view.strides[0] != 0);
    });
  }
  return model;
}

bool LiesAsVectors(const FormulaKernel& member, const FormulaKernel& model) {
  return std::ranges::equal(member.operands(), model.operands(), [](auto* own, auto* wanted) {
    return wanted->strides[0] == 0 || (own->strides[0] == 1 && own->offset % kVectorWidth == 0);
  });
}

// A member's variables: where its work-groups begin, its FormulaKernel's words, how many of its
// elements lie as vectors, and its buffers.
std::string NameOf(size_t variable, const FormulaKernel& model) {
  const size_t operands = model.operands().size();
  const size_t words = model.Words().size();
  if (variable == 0) return "first_group";
  const size_t i = variable - 1;
  if (i > words) return fmt::format("buffer{}", i - words - 1);
  if (i == words) return "vector_count";
  if (i == 0) return "arguments.size[0]";
  if (i <= operands) return fmt::format("arguments.offset[{}]", i - 1);
  if (i <= 2 * operands) return fmt::format("arguments.stride[{}].along[0]", i - 1 - operands);
  return fmt::format("arguments.scalar[{}]", i - 1 - 2 * operands);
}

// The first column says where each member's work-groups begin, which depends on the launch.
std::vector<Column> ColumnsOf(const std::vector<Map>& maps, const FormulaKernel& model) {
  const size_t operands = model.operands().size();
  std::vector<Column> all;
  for (const Map& map : maps) {
    const FormulaKernel formula(map, /*allow_vectors=*/false);
    ArgumentWords values = formula.Words();
    values.push_back(LiesAsVectors(formula, model) ? map.formula.domain.count() : 0);
    for (const View* view : formula.operands()) {
      values.push_back(reinterpret_cast<intptr_t>(view->block));
    }
    while (all.size() < values.size()) {
      all.emplace_back(Column{all.size() + operands >= values.size()}).values.reserve(maps.size());
    }
    for (size_t i = 0; i < values.size(); ++i) all[i].values.push_back(values[i]);
  }
  std::vector<Column> columns = {{.is_pointer = false, .variables = {0}}};
  for (size_t i = 0; i < all.size(); ++i) {
    auto same = std::ranges::find_if(columns, [&](const Column& known) {
      return known.is_pointer == all[i].is_pointer && known.values == all[i].values;
    });
    if (same == columns.end()) same = columns.insert(same, std::move(all[i]));
    same->is_common = std::ranges::count(same->values, same->values[0]) == std::ssize(maps);
    same->variables.push_back(static_cast<uint8_t>(i + 1));
  }
  return columns;
}

size_t MembersThatFit(const std::vector<Column>& columns, const PhysicalDevice& device) {
  const size_t words = device.parameter_bytes / 8;
  const size_t common = std::ranges::count(columns, true, &Column::is_common);
  return std::min((words - std::min(words, common)) / (columns.size() - common), kMostMembers);
}

// The macros of cl/ops/map_batch.cl.
class Macros {
 public:
  Macros(const std::vector<Column>& columns, size_t members, const FormulaKernel& model)
      : columns_(columns), model_(model) {
    for (const Column& column : columns) {
      size_t& used = column.is_pointer ? pointers_ : words_;
      firsts_.push_back(std::exchange(used, used + (column.is_common ? 1 : members)));
      if (!column.is_pointer) continue;
      for (const size_t variable : column.variables) {
        choice_ += "__global void* " + NameOf(variable, model) + "; ";
      }
    }
    Assign(/*common=*/true, 0);
    Choose(0, members);
  }

  // Equal if the macros would be, and much quicker to make.
  static std::string Key(const std::vector<Column>& columns, size_t members) {
    std::string key(1, static_cast<char>(members));
    for (const Column& column : columns) {
      key += {column.is_common ? 'c' : 'm', static_cast<char>(column.variables.size())};
      key.append(column.variables.begin(), column.variables.end());
    }
    return key;
  }

  void DefineIn(ProgramSource& source) const {
    std::string pointers;
    for (size_t i = 0; i < pointers_; ++i) pointers += fmt::format("__global void* pointer{}, ", i);
    source.Define("POINTERS", pointers);
    source.Define("WORDS", words_);
    source.Define("CHOOSE_MEMBER", choice_);
  }

 private:
  void Assign(bool common, size_t member) {
    for (size_t i = 0; i < columns_.size(); ++i) {
      if (columns_[i].is_common != common) continue;
      for (const size_t variable : columns_[i].variables) {
        choice_ += fmt::format(
            fmt::runtime(columns_[i].is_pointer ? "{} = pointer{}; " : "{} = table.word[{}]; "),
            NameOf(variable, model_), firsts_[i] + member);
      }
    }
  }

  // A binary search for the member that the work-group belongs to.
  void Choose(size_t begin, size_t end) {
    if (end - begin == 1) return Assign(/*common=*/false, begin);
    const size_t middle = (begin + end) / 2;
    choice_ += fmt::format("\\\n  if ((uint)get_group_id(0) < (uint)table.word[{}]) {{ ", middle);
    Choose(begin, middle);
    choice_ += "} else { ";
    Choose(middle, end);
    choice_ += "} ";
  }

  const std::vector<Column>& columns_;
  const FormulaKernel& model_;
  std::vector<size_t> firsts_;  // Of each column, among the pointers or the words.
  size_t pointers_ = 0;
  size_t words_ = 0;
  std::string choice_;
};

// Launches `members` from `first` on. Any past the last repeat it, and get no work-group.
void AddLaunch(CompiledKernel& kernel, const std::vector<Map>& maps,
               const std::vector<Column>& columns, size_t first, size_t members, Plan& plan) {
  KernelCall call(kernel);
  std::vector<int64_t> words;
  int64_t groups = 0;
  for (size_t i = first; i < first + members; ++i) {
    words.push_back(groups);
    if (i >= maps.size()) continue;
    groups += CeilDiv(maps[i].formula.domain.count(), call.group_size() * kVectorWidth);
  }
  for (const Column& column : std::span(columns).subspan(1)) {
    for (size_t i = first; i < first + (column.is_common ? 1 : members); ++i) {
      const int64_t value = column.values[std::min(i, maps.size() - 1)];
      column.is_pointer ? static_cast<void>(call.With(std::bit_cast<const BlockImpl*>(value)))
                        : words.push_back(value);
    }
  }
  call.WithBytes(std::as_bytes(std::span(words))).Over(groups, call.group_size());
  call.AddTo(plan, "ops/map_batch.cl");
}

}  // namespace

template <>
void Prepare(MapBatch& op, const Backend& backend, Plan& plan) {
  std::vector<Map> maps;
  maps.reserve(op.maps.size());
  for (Map& map : op.maps) {
    const bool is_large = map.formula.domain.count() >= kFewestElementsAlone;
    is_large ? plan.Add({std::move(map)}) : maps.push_back(std::move(map));
  }
  const auto launch_each = [&] {
    for (Map& map : maps) plan.Add({std::move(map)});
  };
  if (maps.size() < 2) return launch_each();

  const Map model = ModelOf(maps);
  FormulaKernel formula(model, /*allow_vectors=*/true);
  for (Map& map : maps) map.Visit([&](const View& view, Access) { formula.Reach(view); });
  const std::vector<Column> columns = ColumnsOf(maps, formula);
  const size_t room = MembersThatFit(columns, backend.device);
  if (room < 2) return launch_each();

  const size_t members = CeilDiv(maps.size(), CeilDiv(maps.size(), room));
  CompiledKernel& kernel = backend.Kernel(
      formula.Key('b', model.outputs) + Macros::Key(columns, members), "map_batch", [&] {
        ProgramSource source = formula.Source(backend, "batch of maps");
        source.Define("STORE_OUTPUTS", formula.StoreStatements(model.outputs));
        Macros(columns, members, formula).DefineIn(source);
        source.Include({"ops/map_batch.cl"});
        return source;
      });
  for (size_t first = 0; first < maps.size(); first += members) {
    AddLaunch(kernel, maps, columns, first, members, plan);
  }
}

}  // namespace cleat::internal::opencl
