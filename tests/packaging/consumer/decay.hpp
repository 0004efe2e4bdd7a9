#pragma once

#include <Eigen/Core>

/// The gradient of x₀(1) x₁(1), where x' = -p₂ x and x(0) = (p₀, p₁).
Eigen::Vector3d decay_gradient(const Eigen::Vector3d& parameters);
