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

// The cross entropy with a target that spreads a part of its weight over all classes.
costate::Real smoothed_cross_entropy(const costate::Vector<>& y, const costate::Vector<>& digit) {
  constexpr double spread = 0.3;
  costate::Real of_digit;
  for (int j = 0; j < y.size(); ++j) {
    of_digit += where(digit[0] == j, y[j], 0);
  }
  return log(y.array().exp().sum()) - (1 - spread) * of_digit - spread * y.mean();
}

// Two residual blocks. The read-out takes the mean of each channel, after one more convolution.
costate::NeuralOde<float> convolutional_network() {
  using costate::Network;
  constexpr auto relu = costate::Activation::relu;
  const costate::Image features{32, 8, 8};
  const Network means(costate::Image{32, 4, 4}.size(), 32, {}, [](const auto& x, const auto& /*theta*/, auto& y) {
    y = x.reshaped(16, 32).colwise().mean().transpose();
  });
  return costate::NeuralOde<float>(
      Network::convolution(features, {32}, relu).then(Network::convolution(features, {32})),
      {.weights = costate::WeightProfile::piecewise_constant,
       .loss = {1, smoothed_cross_entropy},
       .regularization = 1e-4,
       .encoder = Network::convolution({1, 8, 8}, {32}, relu),
       .readout =
           Network::convolution(features, {.channels = 32, .stride = 2}, relu).then(means).then(Network(32, {{10}}))},
      {.stepper = costate::Stepper::euler(), .steps = 2});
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
  const auto learn = [&](const char* name, costate::NeuralOde<float> network, costate::TrainOptions options) {
    for (options.seed = 0; options.seed < 3; ++options.seed) {
      const auto start = std::chrono::steady_clock::now();
      const costate::Training run = train(network, seen, options);
      const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
      std::printf("%s,%d,%td,%.2f,%.4f\n", name, static_cast<int>(options.seed), network.parameters(), seconds.count(),
                  network.accuracy(run.parameters, unseen));
    }
  };
  using costate::Activation;
  using costate::Network;
  using costate::NeuralOde;
  const costate::TrainOptions schedule{.epochs = 40, .decay = 0.93};
  const costate::Options four_layers{.stepper = costate::Stepper::euler(), .steps = 4};
  const Network dense({32, 64, 32}, Activation::tanh);
  costate::Architecture architecture{.inputs = 64,
                                     .outputs = 10,
                                     .weights = costate::WeightProfile::piecewise_constant,
                                     .loss = costate::Loss::cross_entropy,
                                     .regularization = 1e-4};
  learn("ResNet", NeuralOde<float>(dense, architecture, four_layers), schedule);
  architecture.weights = costate::WeightProfile::constant;
  learn("ODE-Net", NeuralOde<float>(dense, architecture, {.rtol = 1e-3, .max_step = 1}), schedule);

  learn("convolutional ResNet", convolutional_network(), {.epochs = 40, .learning_rate = 0.005, .decay = 0.916});
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "bench: %s\n", error.what());
  return 1;
}
