// What read_table can be told about a file that does not say it itself.
#pragma once

#include <optional>

namespace costate {

struct TableOptions {
  // If false, the file has no header. The names then stand for all its columns in order, and "" skips one.
  bool header = true;
  // Whether each row starts with a label that has no name in the header, as R writes it. By default the rows decide.
  std::optional<bool> row_names{};
  // '.' or ','. The other of the two may then separate thousands. By default the numbers decide.
  std::optional<char> decimal_mark{};
};

}  // namespace costate
