// The variants of the method of successive approximations, which serves both optimal control and the training of
// networks (Li, Chen, Tai and E, Maximum principle based algorithms for deep learning, JMLR 18, 2018).
#pragma once

namespace costate {

// How a sweep changes the control.
enum class SweepKind {
  basic,     // minimises H, and may diverge
  extended,  // minimises H plus a penalty on the change of the state and costate equations
  gradient,  // takes a step along -H_u
};

}  // namespace costate
