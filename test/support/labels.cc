#include "support/labels.h"

#include <map>
#include <set>
#include <string>
#include <vector>

#include "cleat/error.h"

namespace cleat::test {
namespace {

using Labels = std::set<std::string_view>;

std::map<std::string_view, Labels>& LabelsBySubject() {
  static std::map<std::string_view, Labels> labels;
  return labels;
}

Labels LabelsOf(const testing::TestInfo& test) {
  // A test with a parameter is called "Prefix/Suite.Name/parameter".
  std::string suite = test.test_suite_name();
  suite.erase(0, suite.find('/') + 1);
  std::string name = suite + "." + test.name();
  name = name.substr(0, name.find('/'));
  Labels labels;
  for (const auto& [subject, its_labels] : LabelsBySubject()) {
    if (subject == name || subject == suite || subject == test.file()) {
      labels.insert(its_labels.begin(), its_labels.end());
    }
  }
  return labels;
}

// It names the others as exceptions to GoogleTest's filter, so that a user's filter holds too.
void KeepOnly(const Labels& wanted) {
  std::string filter = GTEST_FLAG_GET(filter);
  if (filter.find('-') == std::string::npos) filter += '-';
  Labels unmet = wanted;
  const testing::UnitTest& program = *testing::UnitTest::GetInstance();
  for (int i = 0; i < program.total_test_suite_count(); ++i) {
    const testing::TestSuite& suite = *program.GetTestSuite(i);
    for (int j = 0; j < suite.total_test_count(); ++j) {
      const testing::TestInfo& test = *suite.GetTestInfo(j);
      bool is_wanted = false;
      for (const std::string_view label : LabelsOf(test)) {
        is_wanted = is_wanted || wanted.contains(label);
        unmet.erase(label);
      }
      if (!is_wanted) filter.append(":").append(suite.name()).append(".").append(test.name());
    }
  }
  if (!unmet.empty()) throw InvalidArgument("no test has the label " + std::string(*unmet.begin()));
  GTEST_FLAG_SET(filter, filter);
}

}  // namespace

bool AddLabels(std::string_view subject, std::initializer_list<std::string_view> labels) {
  LabelsBySubject()[subject].insert(labels);
  return true;
}

void InitTests(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  Labels wanted;
  for (int i = 1; i < argc; i += 2) {
    if (std::string_view(argv[i]) != "--label" || i + 1 == argc) {
      throw InvalidArgument(std::string("unknown or incomplete argument ") + argv[i]);
    }
    wanted.insert(argv[i + 1]);
  }
  if (!wanted.empty()) KeepOnly(wanted);
}

}  // namespace cleat::test
