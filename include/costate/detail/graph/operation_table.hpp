// The table of operations. Each entry says all that the library knows about one operation r = op(a, b, c):
//
//   COSTATE_OPERATION(enumerator of Op, name in messages, number of operands, kinds,
//                     value,                  on plain numbers; see apply() in operation.hpp
//                     derivative,             on Real; see partial() in derive/chain_rule.hpp
//                     range of the value,     on Range; see range_of() in interval.hpp
//                     range of the derivative)            see range_of_partial() there
//
// A derivative is taken with respect to a if `first` is true, and otherwise with respect to b. The kinds are explained
// in operation.hpp. The order of the entries has no meaning.
//
// A file that needs a column defines the macro and includes this table, which then undefines it. So the table has no
// include guard, and a column is compiled only where it is used.
#ifdef COSTATE_OPERATION
// clang-format off
// NOLINTBEGIN(bugprone-branch-clone): different operations may agree in a column

// These nodes compute nothing from operands; see Node in graph.hpp.
COSTATE_OPERATION(constant, "", 0, leaf | polynomial, a, 1, a, Range::everything())
COSTATE_OPERATION(input, "", 0, leaf | polynomial, a, 1, a, Range::everything())
COSTATE_OPERATION(call, "", 0, polynomial, a, 1, a, Range::everything())
COSTATE_OPERATION(result, "", 0, polynomial, a, 1, a, Range::everything())

// This is the only operation with three operands. chain() differentiates it, and GraphBounds bounds it.
COSTATE_OPERATION(select, "where", 3, none, a != 0 ? b : c, 1, Range::everything(), Range::everything())

COSTATE_OPERATION(add, "+", 2, commutative | polynomial | sum_or_product,
                  a + b, 1,
                  a + b, 1)
COSTATE_OPERATION(subtract, "-", 2, polynomial | sum_or_product,
                  a - b, first ? 1 : -1,
                  a - b, first ? 1 : -1)
COSTATE_OPERATION(multiply, "*", 2, commutative | polynomial | sum_or_product,
                  a * b, first ? b : a,
                  a * b, first ? b : a)
// This product is zero if either factor is, even if the other is not finite.
COSTATE_OPERATION(masked_multiply, "*", 2, commutative | sum_or_product,
                  a == 0 || b == 0 ? 0 : a * b, first ? b : a,
                  a * b, first ? b : a)
// The derivative with respect to b lacks its factor 1 / b, which chain() applies to the seed.
COSTATE_OPERATION(divide, "/", 2, none,
                  a / b, first ? 1 / b : -r,
                  a / b, first ? reciprocal(b) : -r / b)
COSTATE_OPERATION(min, "min", 2, kink,
                  b < a ? b : a, first ? share_of_larger(b, a) : share_of_larger(a, b),
                  Range(std::min(a.low, b.low), std::min(a.high, b.high)),
                  first ? range_of_share(b, a) : range_of_share(a, b))
COSTATE_OPERATION(max, "max", 2, kink,
                  b > a ? b : a, first ? share_of_larger(a, b) : share_of_larger(b, a),
                  Range(std::max(a.low, b.low), std::max(a.high, b.high)),
                  first ? range_of_share(a, b) : range_of_share(b, a))

// A comparison gives 0 or 1. No transformation asks for the derivative of a step function.
COSTATE_OPERATION(less, "<", 2, comparison | step,
                  a < b ? 1 : 0, 1,
                  ordering_range(op, a, b), Range::everything())
// This is `less` where it chooses between the two sides of abs, min or max.
COSTATE_OPERATION(less_at_kink, "<", 2, comparison | step,
                  a < b ? 1 : 0, 1,
                  ordering_range(op, a, b), Range::everything())
COSTATE_OPERATION(less_equal, "<=", 2, comparison | step,
                  a <= b ? 1 : 0, 1,
                  ordering_range(op, a, b), Range::everything())
COSTATE_OPERATION(equal, "==", 2, comparison | step,
                  a == b ? 1 : 0, 1,
                  Range(0, 1), Range::everything())

// The two shifts act on bits. They appear only in compile/vector_math.hpp, after all differentiation.
COSTATE_OPERATION(shift_down, "", 2, none, shift_bits_down(a, b), 1, Range::everything(), Range::everything())

COSTATE_OPERATION(pow, "pow", 2, library | half_line_domain,
                  std::pow(a, b), first ? masked_product(b, pow(a, b - 1)) : masked_product(r, log(a)),
                  power_range(a, b), range_of_power_partial(first, a, b, r))
COSTATE_OPERATION(atan2, "atan2", 2, library,
                  std::atan2(a, b), (first ? b : -a) / (a * a + b * b),
                  Range::around_zero(std::numbers::pi), (first ? b : -a) / (square(a) + square(b)))
COSTATE_OPERATION(hypot, "hypot", 2, library,
                  std::hypot(a, b), masked_product(first ? a : b, 1 / r),
                  hypot_range(a, b), ((first ? a : b) / r).clamped(-1, 1))
// This is hypot(a, b), but a itself if that is far below zero. The width b counts as constant in derivatives.
COSTATE_OPERATION(edge_size, "", 2, library,
                  a < -edge_reach * std::abs(b) ? a : std::hypot(a, b), first ? a / r : 0,
                  edge_size_range(a, b), range_of_edge_size_partial(a, b))

// This is its operand, which derivatives take for a constant.
COSTATE_OPERATION(held, "", 1, library,
                  a, 0,
                  a, 1)
COSTATE_OPERATION(copy, "", 1, none,
                  a, 1,
                  monotone_range(op, a), 1)
COSTATE_OPERATION(negate, "-", 1, polynomial,
                  -a, -1,
                  monotone_range(op, a), -1)
COSTATE_OPERATION(abs, "abs", 1, kink | never_negative,
                  std::abs(a), sign(a),
                  a.magnitudes(), 2 * range_of_share(a, 0) - 1)
COSTATE_OPERATION(sqrt, "sqrt", 1, never_negative | half_line_domain,
                  std::sqrt(a), 0.5 / r,
                  monotone_range(op, a, 0, infinity), 0.5 / r)
COSTATE_OPERATION(shift_up, "", 1, none, shift_bits_up(a), 1, Range::everything(), Range::everything())
COSTATE_OPERATION(floor, "floor", 1, library | step,
                  std::floor(a), 1,
                  monotone_range(op, a), Range::everything())
COSTATE_OPERATION(cbrt, "cbrt", 1, library,
                  std::cbrt(a), 1 / (3 * r * r),
                  monotone_range(op, a), reciprocal(3 * square(r)))
COSTATE_OPERATION(exp, "exp", 1, library | exponential | never_negative,
                  std::exp(a), r,
                  monotone_range(op, a), r)
COSTATE_OPERATION(expm1, "expm1", 1, library | exponential,
                  std::expm1(a), exp(a),
                  monotone_range(op, a), 1 + r)
COSTATE_OPERATION(log, "log", 1, library | half_line_domain,
                  std::log(a), 1 / a,
                  monotone_range(op, a, 0, infinity), reciprocal(a))
COSTATE_OPERATION(log1p, "log1p", 1, library | half_line_domain,
                  std::log1p(a), 1 / (1 + a),
                  monotone_range(op, a, -1, infinity), reciprocal(1 + a))
COSTATE_OPERATION(sin, "sin", 1, library,
                  std::sin(a), cos(a),
                  wave_range(op, a, std::numbers::pi / 2), range_of(Op::cos, a))
COSTATE_OPERATION(cos, "cos", 1, library,
                  std::cos(a), -sin(a),
                  wave_range(op, a, 0), -range_of(Op::sin, a))
COSTATE_OPERATION(tan, "tan", 1, library,
                  std::tan(a), 1 + r * r,
                  tangent_range(a), std::isfinite(r.high) ? 1 + square(r) : r)
COSTATE_OPERATION(asin, "asin", 1, library | other_domain,
                  std::asin(a), 1 / sqrt((1 - a) * (1 + a)),
                  monotone_range(op, a, -1, 1), inverse_root(1 - square(a)))
COSTATE_OPERATION(acos, "acos", 1, library | other_domain,
                  std::acos(a), -1 / sqrt((1 - a) * (1 + a)),
                  monotone_range(op, a, -1, 1), -inverse_root(1 - square(a)))
COSTATE_OPERATION(atan, "atan", 1, library | sigmoid,
                  std::atan(a), 1 / (1 + a * a),
                  monotone_range(op, a), reciprocal(1 + square(a)))
COSTATE_OPERATION(sinh, "sinh", 1, library | sigmoid,
                  std::sinh(a), cosh(a),
                  monotone_range(op, a), range_of(Op::cosh, a))
COSTATE_OPERATION(cosh, "cosh", 1, library | sigmoid,
                  std::cosh(a), sinh(a),
                  monotone_range(op, a.magnitudes()), range_of(Op::sinh, a))
COSTATE_OPERATION(tanh, "tanh", 1, library | sigmoid,
                  std::tanh(a), (1 - r) * (1 + r),
                  monotone_range(op, a), 1 - square(r))
COSTATE_OPERATION(asinh, "asinh", 1, library,
                  std::asinh(a), 1 / hypot(a, 1),
                  monotone_range(op, a), inverse_root(1 + square(a)))
COSTATE_OPERATION(acosh, "acosh", 1, library | other_domain,
                  std::acosh(a), 1 / (sqrt(a - 1) * sqrt(a + 1)),
                  monotone_range(op, a, 1, infinity), inverse_root(square(a) - 1))
COSTATE_OPERATION(atanh, "atanh", 1, library | other_domain,
                  std::atanh(a), 1 / ((1 - a) * (1 + a)),
                  monotone_range(op, a, -1, 1), reciprocal(1 - square(a)))
COSTATE_OPERATION(erf, "erf", 1, library | sigmoid,
                  std::erf(a), 2 * std::numbers::inv_sqrtpi * exp(-a * a),
                  monotone_range(op, a), bell_range(a))
COSTATE_OPERATION(erfc, "erfc", 1, library | sigmoid,
                  std::erfc(a), -2 * std::numbers::inv_sqrtpi * exp(-a * a),
                  monotone_range(op, a), -bell_range(a))
COSTATE_OPERATION(tgamma, "tgamma", 1, library,
                  std::tgamma(a), r * Recorder::record(Op::digamma, a),
                  gamma_range(op, a), range_of(Op::digamma, a) * (r.contains(0) ? Range::everything() : r))
COSTATE_OPERATION(lgamma, "lgamma", 1, library,
                  log_gamma(a), Recorder::record(Op::digamma, a),
                  gamma_range(op, a), range_of(Op::digamma, a))
COSTATE_OPERATION(digamma, "digamma", 1, library,
                  digamma(a), no_derivative("hessian and hessian_product do not support tgamma and lgamma of x or p"),
                  gamma_range(op, a), Range::everything())

// NOLINTEND(bugprone-branch-clone)
// clang-format on
#undef COSTATE_OPERATION
#endif
