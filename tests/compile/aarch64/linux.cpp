// Tests the back end for AArch64 on Linux. `.ci/run neon` runs this under an emulator.
#include <cstdio>
#include <fstream>
#include <string>

#include "compile/agreement.hpp"
#include "standalone/system/replacements.hpp"

// Calls code(bases, context) with a mark in each register that it must preserve, and returns whether all are still
// there.
extern "C" bool enter_with_marks(const void* code, const void* bases, void* context);
asm(R"(
  .pushsection .text
  .p2align 2
enter_with_marks:
  .irp r,x19,x20,x21,x22,x23,x24,x25,x26,x27,x28,x29,x30,d8,d9,d10,d11,d12,d13,d14,d15
    str \r, [sp, -16]!
  .endr
  .irp r,19,20,21,22,23,24,25,26,27,28,29
    mov x\r, \r
  .endr
  .irp r,8,9,10,11,12,13,14,15
    mov x3, \r
    fmov d\r, x3
  .endr
  mov x3, x0
  mov x0, x1
  mov x1, x2
  blr x3
  cmp x0, x0
  .irp r,19,20,21,22,23,24,25,26,27,28,29
    ccmp x\r, \r, 0, eq
  .endr
  .irp r,8,9,10,11,12,13,14,15
    fmov x3, d\r
    ccmp x3, \r, 0, eq
  .endr
  cset w0, eq
  .irp r,d15,d14,d13,d12,d11,d10,d9,d8,x30,x29,x28,x27,x26,x25,x24,x23,x22,x21,x20,x19
    ldr \r, [sp], 16
  .endr
  ret
  .popsection
)");

namespace {

using namespace agreement;

template <class Scalar>
std::string compare() {
  const auto enter = [](MachineCode::Entry<Scalar> code, Scalar* const* bases, void* context) {
    return enter_with_marks(reinterpret_cast<const void*>(code), bases, context);
  };
  return Comparison<Scalar>(Backend::native, enter).run();
}

bool squares_on(Backend expected, Backend wanted) {
  const Graph graph{{Node::input(Slot::state, 0), {Op::multiply, {0, 0}}}, {}, {NodeIds{1}}};
  Kernel<double> kernel(graph, wanted);
  const double x = 3;
  double y = 0;
  kernel({.state = &x}, {&y});
  bool is_safe = true;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    is_safe = is_safe && line.find(" rwx") == std::string::npos;
  }
  return y == 9 && kernel.backend() == expected && is_safe;
}

}  // namespace

int main() {
  std::string failures = compare<double>() + compare<float>() + Comparison<float>(Backend::native).run_long_program();
  if (!find_back_end(Backend::native).has_vectors() || !squares_on(Backend::avx2, Backend::avx2)) {
    failures += "there are no lanes, Backend::avx2 is not native, or its code is writable\n";
  }
  replacements::refuse_executable_memory = true;
  if (!squares_on(Backend::interpreter, Backend::native)) {
    failures += "the interpreter does not take over when executable memory is refused\n";
  }
  std::fputs(failures.c_str(), stderr);
  return failures.empty() ? 0 : 1;
}
