// Any bytes are read or refused, and what is read can be written and read again.
#include <costate/detail/io/training_file.hpp>
#include <costate/io.hpp>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <sstream>
#include <stdexcept>
#include <string>

namespace {

// The length of the input picks the options, so that every byte remains part of the file.
costate::TableOptions options_for(std::size_t size) {
  costate::TableOptions options{.header = size % 4 != 0};
  if (size % 3 == 0) options.decimal_mark = size % 2 == 0 ? '.' : ',';
  if (size % 5 == 0) options.row_names = size % 2 == 0;
  return options;
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string bytes(data, data + size);
  Eigen::MatrixXd table;
  try {
    if (bytes.starts_with("costate training")) {
      costate::detail::io::TrainingReader(bytes, "the input").read();
      return 0;
    }
    std::istringstream in(bytes);
    table = costate::read_table(in, {"t", "x"}, options_for(size));
  } catch (const std::invalid_argument&) {
    return 0;
  }
  std::stringstream text;
  costate::write_table(text, {"t", "x"}, table);
  const Eigen::MatrixXd again = costate::read_table(text, {"t", "x"});
  if (again.rows() != table.rows() ||
      !(again.array() == table.array() || (again.array().isNaN() && table.array().isNaN())).all()) {
    std::abort();
  }
  return 0;
}
