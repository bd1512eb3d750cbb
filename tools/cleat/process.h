// The command's signals and terminal. The library leaves both alone.
#pragma once

namespace cleat::command {

// From now on, the first Ctrl-C or SIGTERM only sets StopSignal. Another ends the process.
void CatchStopSignals();
int StopSignal();  // 0 for none.

// Makes a write past `ulimit -f` an error, where it would end the process.
void FailWritesPastLimit();

// The width of the terminal behind standard error; 0 if it is not a terminal.
int TerminalColumns();

}  // namespace cleat::command
