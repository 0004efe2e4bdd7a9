// error: costate: the function must return a vector
#include <costate/derivatives.hpp>

int main() {
  costate::jacobian_trace([](const auto& z) { return 2 * z; }, Eigen::Vector2d(1, 2));
}
