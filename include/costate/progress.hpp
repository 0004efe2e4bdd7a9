// When a long run, such as a fit or a training, reports how it is going.
#pragma once

namespace costate {

// The report is one line on the standard error stream.
enum class Progress {
  on_terminal,  // once a run has taken two seconds, if the standard error stream is a terminal
  never,
  always,  // from the start, and as plain lines where the stream is no terminal
};

}  // namespace costate
