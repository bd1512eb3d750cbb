#pragma once

#include <string>
#include <vector>

#include "cleat/device.h"

namespace cleat::command {

// What --profile prints: the time by op, and where the trace is. With --json it goes to standard
// error, so that the results keep their form.
void PrintProfileTable(const std::string& trace, const std::vector<ProfileRecord>& records,
                       bool json);

}  // namespace cleat::command
