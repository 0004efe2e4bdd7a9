// A host program that has enabled floating-point traps, for as long as this object lives. Needs glibc.
#pragma once

#include <cfenv>

class EnabledTraps {
 public:
  EnabledTraps() {
    std::feclearexcept(FE_ALL_EXCEPT);
    feenableexcept(traps);
    enabled_ = fegetexcept();
  }
  EnabledTraps(const EnabledTraps&) = delete;
  EnabledTraps& operator=(const EnabledTraps&) = delete;
  ~EnabledTraps() { fedisableexcept(traps); }

  // Whether the traps are as they were set, with none of their flags raised.
  [[nodiscard]] bool are_intact() const { return fegetexcept() == enabled_ && std::fetestexcept(traps) == 0; }

 private:
  static constexpr int traps = FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW;

  int enabled_ = 0;
};
