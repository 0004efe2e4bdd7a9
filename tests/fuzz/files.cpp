// Any bytes are read or refused, and what is read can be written and read again.
#include <costate/io.hpp>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <sstream>
#include <stdexcept>
#include <string>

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
    table = costate::read_table(in, {"t", "x"});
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
