// Accuracy and training time on E. Alpaydin's 1,797 handwritten digits of 8 x 8 pixels, as python3-sklearn ships them.
#include <array>
#include <chrono>
#include <costate/io.hpp>
#include <costate/neural.hpp>
#include <cstdio>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>
#include <zlib.h>

namespace {

// A row for each image: 64 pixels from 0 to 16, and the digit.
Eigen::MatrixXd read_digits() {
  const std::string path = "/usr/lib/python3/dist-packages/sklearn/datasets/data/digits.csv.gz";
  std::vector<std::string> columns;
  std::stringstream table;
  for (int k = 0; k <= 64; ++k) {
    table << columns.emplace_back("c" + std::to_string(k)) << (k < 64 ? ',' : '\n');
  }
  gzFile file = gzopen(path.c_str(), "rb");
  std::array<char, 4096> block{};
  for (int count = 0; (count = gzread(file, block.data(), block.size())) > 0;) {
    table.write(block.data(), count);
  }
  if (gzclose(file) != Z_OK) {
    throw std::runtime_error("cannot read " + path + "; install the package python3-sklearn");
  }
  return costate::read_table(table, columns);
}

}  // namespace

int main() try {
  const Eigen::MatrixXd digits = read_digits();
  const auto part = [&](bool held_out) {
    std::vector<Eigen::Index> rows;
    for (Eigen::Index k = 0; k < digits.rows(); ++k) {
      if ((k % 4 == 3) == held_out) {
        rows.push_back(k);
      }
    }
    return costate::Dataset{digits(rows, Eigen::seqN(0, 64)) / 16, digits(rows, Eigen::seqN(64, 1))};
  };
  const costate::Dataset seen = part(false);
  const costate::Dataset unseen = part(true);

  std::puts("network,seed,parameters,training_seconds,test_accuracy");
  const auto learn = [&](const char* name, costate::WeightProfile weights, const costate::Options& options) {
    costate::NeuralOde<float> network(
        costate::Network({32, 64, 32}, costate::Activation::tanh),
        {.inputs = 64, .outputs = 10, .weights = weights, .loss = costate::Loss::cross_entropy, .regularization = 1e-4},
        options);
    for (unsigned seed = 0; seed < 3; ++seed) {
      const auto start = std::chrono::steady_clock::now();
      const costate::Training run = train(network, seen, {.epochs = 40, .decay = 0.93, .seed = seed});
      const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
      std::printf("%s,%u,%td,%.2f,%.4f\n", name, seed, network.parameters(), seconds.count(),
                  network.accuracy(run.parameters, unseen));
    }
  };
  learn("ResNet", costate::WeightProfile::piecewise_constant, {.stepper = costate::Stepper::euler(), .steps = 4});
  learn("ODE-Net", costate::WeightProfile::constant, {.rtol = 1e-3, .max_step = 1});
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "bench: %s\n", error.what());
  return 1;
}
