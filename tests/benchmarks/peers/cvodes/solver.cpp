// Values and gradients with CVODES, behind a C interface that peer_cvodes.py times.
// All solver memory is allocated once and reinitialised for each evaluation.
#include <algorithm>
#include <cvodes/cvodes.h>
#include <functional>
#include <map>
#include <memory>
#include <numeric>
#include <stdexcept>
#include <string>
#include <string_view>
#include <sunlinsol/sunlinsol_dense.h>
#include <sunlinsol/sunlinsol_klu.h>
#include <sunlinsol/sunlinsol_spgmr.h>
#include <sunmatrix/sunmatrix_dense.h>
#include <sunmatrix/sunmatrix_sparse.h>
#include <sunnonlinsol/sunnonlinsol_fixedpoint.h>
#include <vector>

#include "models.hpp"
#include "vector.hpp"

enum class Mode : int { solve, forward, adjoint };
enum class Corrector : int { adams, dense, klu, gmres };  // all but the first mean BDF with Newton

// Mirrored in peer_cvodes.py.
struct Settings {
  Mode mode;
  Corrector corrector;
  int polynomial;     // polynomial instead of Hermite interpolation of the forward solution
  int staggered;      // staggered instead of simultaneous sensitivity corrector
  int error_control;  // sensitivities or adjoint quadratures take part in the error test
  int stock_vectors;  // keep the packaged vector kernels
  int krylov;         // dimension of the GMRES subspace
  int spectral;       // precondition GMRES with the exact inverse of the diffusion
  int batch;          // ensemble members integrated as one system
  int blocks;         // systems to integrate, one after the other
  int time_count;
  double rtol;
  double atol;
  double backward_tolerance;  // relative and absolute, for the adjoint and its quadratures
  const double* times;
  const double* p;
  const double* x0;  // one initial state per block
};

class Evaluator {
 public:
  virtual ~Evaluator() = default;
  // Writes F and then the gradient, both summed over the blocks.
  virtual void evaluate(double* result) = 0;
};

namespace {

constexpr long max_steps = 200000;
constexpr long stored_steps = 10000;  // enough that no forward step is recomputed

std::string last_error;

void check(int flag) {
  if (flag < 0) throw std::runtime_error("CVODES returned " + std::to_string(flag));
}

// Releases SUNDIALS objects in the reverse order of their creation.
class Owner {
 public:
  Owner() = default;
  Owner(const Owner&) = delete;
  Owner& operator=(const Owner&) = delete;
  ~Owner() {
    std::for_each(releases_.rbegin(), releases_.rend(), [](auto& release) { release(); });
  }
  template <class Handle, class Release>
  Handle keep(Handle handle, Release release) {
    if (!handle) throw std::runtime_error("SUNDIALS could not create an object");
    releases_.emplace_back([=] { release(handle); });
    return handle;
  }

 private:
  std::vector<std::function<void()>> releases_;
};

// Writes df/dx, or for the adjoint -(df/dx)^T, into a dense or a compressed-column matrix.
template <class Model, bool Adjoint>
class JacobianWriter {
 public:
  void analyse(const double* x, const double* p) {
    std::map<std::pair<int, int>, int> slot_of;  // by (column, row)
    for (int i = 0; i < Model::n; ++i) slot_of[{i, i}];
    entries(x, p, [&](int row, int column, double) { slot_of[{column, row}]; });
    starts_.assign(Model::n + 1, 0);
    for (auto& [place, slot] : slot_of) {
      slot = nonzeros();
      rows_.push_back(place.second);
      ++starts_[place.first + 1];
    }
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    entries(x, p, [&](int row, int column, double) { slots_.push_back(slot_of[{column, row}]); });
  }
  [[nodiscard]] int nonzeros() const { return static_cast<int>(rows_.size()); }

  // CVODES has zeroed the matrix.
  void write(const double* x, const double* p, SUNMatrix matrix) const {
    if (SUNMatGetID(matrix) == SUNMATRIX_DENSE) {
      double* values = SM_DATA_D(matrix);
      entries(x, p, [=](int row, int column, double v) { values[Model::n * column + row] += v; });
    } else {
      std::ranges::copy(starts_, SM_INDEXPTRS_S(matrix));
      std::ranges::copy(rows_, SM_INDEXVALS_S(matrix));
      double* values = SM_DATA_S(matrix);
      const int* slot = slots_.data();
      entries(x, p, [&](int, int, double v) { values[*slot++] += v; });
    }
  }

 private:
  template <class Add>
  static void entries(const double* x, const double* p, Add add) {
    Model::jacobian(x, p, [&](int i, int j, double v) { Adjoint ? add(j, i, -v) : add(i, j, v); });
  }

  std::vector<sunindextype> starts_, rows_;
  std::vector<int> slots_;
};

template <class Model>
class Solver final : public Evaluator {
  static constexpr int n = Model::n, np = Model::np;

 public:
  explicit Solver(const Settings& settings)
      : s_(settings), observed_gradients_(static_cast<size_t>(n) * s_.time_count) {
    if (!Model::stiff && s_.corrector != Corrector::adams) {
      throw std::invalid_argument("this workload has no Jacobian; use adams");
    }
    if (!Model::few_parameters && s_.mode == Mode::forward) {
      throw std::invalid_argument("this workload has no forward sensitivities");
    }
    check(SUNContext_Create(SUN_COMM_NULL, &context_));
    owner_.keep(context_, [](SUNContext context) { SUNContext_Free(&context); });
    SUNContext_ClearErrHandlers(context_);  // failures are reported through check()
    set_up_state();
    if (s_.mode == Mode::forward) set_up_sensitivities();
    if (s_.mode == Mode::adjoint) {
      check(CVodeAdjInit(memory_, stored_steps, s_.polynomial ? CV_POLYNOMIAL : CV_HERMITE));
      double unused[np] = {};
      integrate_state(s_.x0, unused);  // a backward problem can only be created after this
      set_up_adjoint();
    }
  }

  void evaluate(double* result) override {
    std::fill_n(result, 1 + np + (Model::initial_state_is_parameter ? n : 0), 0.0);
    for (int block = 0; block < s_.blocks; ++block) {
      result[0] += integrate_state(s_.x0 + n * block, result + 1);
      if (s_.mode == Mode::adjoint) integrate_adjoint(result + 1);
    }
  }

 private:
  static Solver& self(void* user) { return *static_cast<Solver*>(user); }
  [[nodiscard]] int family() const { return s_.corrector == Corrector::adams ? CV_ADAMS : CV_BDF; }
  [[nodiscard]] int sensitivity_corrector() const { return s_.staggered ? CV_STAGGERED : CV_SIMULTANEOUS; }
  [[nodiscard]] double final_time() const { return s_.times[s_.time_count - 1]; }
  [[nodiscard]] double parameter_scale(int k) const { return Model::scaled_parameters ? s_.p[k] : 1.0; }

  template <int N>
  N_Vector new_vector() {
    N_Vector v = owner_.keep(N_VNew_Serial(N, context_), N_VDestroy);
    if (s_.stock_vectors) {
      check(N_VEnableFusedOps_Serial(v, SUNTRUE));
    } else {
      NativeKernels<N>::install(v);
    }
    N_VConst(0, v);
    return v;
  }

  SUNNonlinearSolver new_fixed_point(N_Vector like) {
    return owner_.keep(SUNNonlinSol_FixedPoint(like, 0, context_), SUNNonlinSolFree);
  }

  std::pair<SUNLinearSolver, SUNMatrix> new_linear_solver(N_Vector like, int nonzeros) {
    if (s_.corrector == Corrector::gmres) {
      const int side = s_.spectral ? SUN_PREC_LEFT : SUN_PREC_NONE;
      SUNLinearSolver gmres = SUNLinSol_SPGMR(like, side, s_.krylov, context_);
      return {owner_.keep(gmres, SUNLinSolFree), nullptr};
    }
    if (s_.corrector == Corrector::dense) {
      SUNMatrix matrix = owner_.keep(SUNDenseMatrix(n, n, context_), SUNMatDestroy);
      return {owner_.keep(SUNLinSol_Dense(like, matrix, context_), SUNLinSolFree), matrix};
    }
    SUNMatrix matrix = owner_.keep(SUNSparseMatrix(n, n, nonzeros, SUN_CSC_MAT, context_), SUNMatDestroy);
    SUNLinearSolver klu = owner_.keep(SUNLinSol_KLU(like, matrix, context_), SUNLinSolFree);
    check(SUNLinSol_KLUSetOrdering(klu, 0));  // AMD
    klu->ops->initialize = nullptr;           // keeps the symbolic analysis across restarts
    return {klu, matrix};
  }

  void set_up_state() {
    x_ = new_vector<n>();
    memory_ = owner_.keep(CVodeCreate(family(), context_), [](void* m) { CVodeFree(&m); });
    const auto rhs = [](double, N_Vector x, N_Vector f, void* user) {
      Model::rhs(data(x), self(user).s_.p, data(f));
      return 0;
    };
    check(CVodeInit(memory_, rhs, 0, x_));
    check(CVodeSetUserData(memory_, this));
    check(CVodeSStolerances(memory_, s_.rtol, s_.atol));
    check(CVodeSetMaxNumSteps(memory_, max_steps));
    check(CVodeSetMaxHnilWarns(memory_, -1));  // they would be written to standard output
    if (s_.corrector == Corrector::adams) {
      check(CVodeSetNonlinearSolver(memory_, new_fixed_point(x_)));
    } else if constexpr (Model::stiff) {
      jacobian_.analyse(s_.x0, s_.p);
      const auto [solver, matrix] = new_linear_solver(x_, jacobian_.nonzeros());
      const auto jacobian = [](double, N_Vector x, N_Vector, SUNMatrix out, void* user, N_Vector, N_Vector, N_Vector) {
        self(user).jacobian_.write(data(x), self(user).s_.p, out);
        return 0;
      };
      const auto times = [](N_Vector v, N_Vector out, double, N_Vector x, N_Vector, void* user, N_Vector) {
        Model::jvp_state(data(x), self(user).s_.p, data(v), data(out));
        return 0;
      };
      check(CVodeSetLinearSolver(memory_, solver, matrix));
      check(matrix ? CVodeSetJacFn(memory_, jacobian) : CVodeSetJacTimes(memory_, nullptr, times));
      if constexpr (Model::has_diffusion) {
        const auto precondition = [](double, N_Vector, N_Vector, N_Vector r, N_Vector z, double gamma, double, int,
                                     void*) {
          Model::invert_diffusion(gamma, data(r), data(z));
          return 0;
        };
        if (s_.spectral) check(CVodeSetPreconditioner(memory_, nullptr, precondition));
      }
    }
    if constexpr (Model::integrates_half_square) {
      integral_ = new_vector<1>();
      const auto integrand = [](double, N_Vector x, N_Vector out, void*) {
        data(out)[0] = 0.5 * models::dot<n>(data(x), data(x));
        return 0;
      };
      check(CVodeQuadInit(memory_, integrand, integral_));
    }
  }

  void set_up_sensitivities() {
    if constexpr (Model::few_parameters) {
      std::array<double, np> scales;
      for (int k = 0; k < np; ++k) {
        sensitivities_.push_back(new_vector<n>());
        scales[k] = parameter_scale(k);
      }
      const auto rhs = [](int, double, N_Vector x, N_Vector, N_Vector* s, N_Vector* ds, void* user, N_Vector,
                          N_Vector) {
        for (int k = 0; k < np; ++k) {
          Model::jvp_state(data(x), self(user).s_.p, data(s[k]), data(ds[k]));
          Model::add_parameter_column(data(x), k, data(ds[k]));
        }
        return 0;
      };
      check(CVodeSensInit(memory_, np, sensitivity_corrector(), rhs, sensitivities_.data()));
      check(CVodeSetSensParams(memory_, nullptr, scales.data(), nullptr));
      check(CVodeSensEEtolerances(memory_));
      check(CVodeSetSensErrCon(memory_, s_.error_control));
      if (s_.corrector == Corrector::adams) {
        SUNNonlinearSolver solver =
            owner_.keep(SUNNonlinSol_FixedPointSens(s_.staggered ? np : np + 1, x_, 0, context_), SUNNonlinSolFree);
        check(s_.staggered ? CVodeSetNonlinearSolverSensStg(memory_, solver)
                           : CVodeSetNonlinearSolverSensSim(memory_, solver));
      }
    }
  }

  // The quadrature starts from zero at the final time, so it ends as minus the gradient.
  void set_up_adjoint() {
    adjoint_ = new_vector<n>();
    quadrature_ = new_vector<np>();
    const auto rhs = [](double, N_Vector x, N_Vector l, N_Vector dl, void* user) {
      const double* state = data(x);
      double* out = data(dl);
      Model::vjp_state(state, self(user).s_.p, data(l), out);
      for (int i = 0; i < n; ++i) out[i] = Model::integrates_half_square ? -out[i] - state[i] : -out[i];
      return 0;
    };
    const auto integrand = [](double, N_Vector x, N_Vector l, N_Vector out, void* user) {
      Model::vjp_parameters(data(x), self(user).s_.p, data(l), data(out));
      return 0;
    };
    const double tolerance = s_.backward_tolerance;
    check(CVodeCreateB(memory_, family(), &backward_));
    check(CVodeInitB(memory_, backward_, rhs, final_time(), adjoint_));
    check(CVodeSetUserDataB(memory_, backward_, this));
    check(CVodeSStolerancesB(memory_, backward_, tolerance, tolerance));
    check(CVodeSetMaxNumStepsB(memory_, backward_, max_steps));
    check(CVodeSetMaxHnilWarns(CVodeGetAdjCVodeBmem(memory_, backward_), -1));
    check(CVodeQuadInitB(memory_, backward_, integrand, quadrature_));
    if (s_.error_control) {
      N_Vector absolute = new_vector<np>();
      for (int k = 0; k < np; ++k) data(absolute)[k] = tolerance / parameter_scale(k);
      check(CVodeQuadSVtolerancesB(memory_, backward_, tolerance, absolute));
      check(CVodeSetQuadErrConB(memory_, backward_, SUNTRUE));
    }
    if (s_.corrector == Corrector::adams) {
      check(CVodeSetNonlinearSolverB(memory_, backward_, new_fixed_point(adjoint_)));
    } else if constexpr (Model::stiff) {
      adjoint_jacobian_.analyse(s_.x0, s_.p);
      const auto [solver, matrix] = new_linear_solver(adjoint_, adjoint_jacobian_.nonzeros());
      const auto jacobian = [](double, N_Vector x, N_Vector, N_Vector, SUNMatrix out, void* user, N_Vector, N_Vector,
                               N_Vector) {
        self(user).adjoint_jacobian_.write(data(x), self(user).s_.p, out);
        return 0;
      };
      const auto times = [](N_Vector v, N_Vector out, double, N_Vector x, N_Vector, N_Vector, void* user, N_Vector) {
        Model::vjp_state(data(x), self(user).s_.p, data(v), data(out));
        N_VScale(-1, out, out);
        return 0;
      };
      check(CVodeSetLinearSolverB(memory_, backward_, solver, matrix));
      check(matrix ? CVodeSetJacFnB(memory_, backward_, jacobian)
                   : CVodeSetJacTimesB(memory_, backward_, nullptr, times));
      if constexpr (Model::has_diffusion) {
        const auto precondition = [](double, N_Vector, N_Vector, N_Vector, N_Vector r, N_Vector z, double gamma, double,
                                     int, void*) {
          Model::invert_diffusion(-gamma, data(r), data(z));
          return 0;
        };
        if (s_.spectral) check(CVodeSetPreconditionerB(memory_, backward_, nullptr, precondition));
      }
    }
  }

  // Returns F. With forward sensitivities, adds to the gradient as well.
  double integrate_state(const double* x0, double* gradient) {
    std::copy_n(x0, n, data(x_));
    check(CVodeReInit(memory_, 0, x_));
    if (integral_) {
      N_VConst(0, integral_);
      check(CVodeQuadReInit(memory_, integral_));
    }
    if (s_.mode == Mode::forward) {
      for (N_Vector sensitivity : sensitivities_) N_VConst(0, sensitivity);
      check(CVodeSensReInit(memory_, sensitivity_corrector(), sensitivities_.data()));
    }
    if (s_.mode == Mode::adjoint) check(CVodeAdjReInit(memory_));

    double value = 0;
    double t = 0;
    int checkpoints = 0;
    for (int k = 0; k < s_.time_count; ++k) {
      check(s_.mode == Mode::adjoint ? CVodeF(memory_, s_.times[k], x_, &t, CV_NORMAL, &checkpoints)
                                     : CVode(memory_, s_.times[k], x_, &t, CV_NORMAL));
      double* g = &observed_gradients_[n * k];
      value += Model::observe(data(x_), g);
      if (s_.mode == Mode::forward) {
        check(CVodeGetSensDky(memory_, s_.times[k], 0, sensitivities_.data()));
        for (int j = 0; j < np; ++j) gradient[j] += models::dot<n>(g, data(sensitivities_[j]));
      }
    }
    if (integral_) {
      check(CVodeGetQuadDky(memory_, final_time(), 0, integral_));
      value += data(integral_)[0];
    }
    return value;
  }

  // The adjoint jumps at each output time, so the backward integration restarts there.
  void integrate_adjoint(double* gradient) {
    N_VConst(0, adjoint_);
    N_VConst(0, quadrature_);
    double t = 0;
    for (int k = s_.time_count - 1; k >= 0; --k) {
      for (int i = 0; i < n; ++i) data(adjoint_)[i] += observed_gradients_[n * k + i];
      check(CVodeReInitB(memory_, backward_, s_.times[k], adjoint_));
      check(CVodeQuadReInitB(memory_, backward_, quadrature_));
      check(CVodeB(memory_, k > 0 ? s_.times[k - 1] : 0.0, CV_NORMAL));
      check(CVodeGetB(memory_, backward_, &t, adjoint_));
      check(CVodeGetQuadB(memory_, backward_, &t, quadrature_));
    }
    for (int j = 0; j < np; ++j) gradient[j] -= data(quadrature_)[j];
    if constexpr (Model::initial_state_is_parameter) std::copy_n(data(adjoint_), n, gradient + np);
  }

  Settings s_;
  Owner owner_;
  SUNContext context_ = nullptr;
  void* memory_ = nullptr;
  int backward_ = 0;
  N_Vector x_ = nullptr, integral_ = nullptr, adjoint_ = nullptr, quadrature_ = nullptr;
  std::vector<N_Vector> sensitivities_;
  std::vector<double> observed_gradients_;
  JacobianWriter<Model, false> jacobian_;
  JacobianWriter<Model, true> adjoint_jacobian_;
};

Evaluator* new_solver(std::string_view workload, const Settings& settings) {
  using namespace models;
  if (workload == "pleiades") return new Solver<Pleiades>(settings);
  if (workload == "glv") return new Solver<Glv>(settings);
  if (workload == "robertson") return new Solver<Robertson>(settings);
  if (workload == "pollu") return new Solver<Pollu>(settings);
  if (workload == "brusselator") return new Solver<Brusselator>(settings);
  if (workload != "lotka_volterra" && workload != "ensemble") throw std::invalid_argument("unknown workload");
  switch (settings.batch) {
    case 1:
      return new Solver<LotkaVolterra<1>>(settings);
    case 32:
      return new Solver<LotkaVolterra<32>>(settings);
    case 128:
      return new Solver<LotkaVolterra<128>>(settings);
    case 512:
      return new Solver<LotkaVolterra<512>>(settings);
    default:
      throw std::invalid_argument("batch must be 1, 32, 128 or 512");
  }
}

}  // namespace

// After a null or false return, peer_error() says why. The settings' arrays are not copied.
extern "C" {

Evaluator* peer_create(const char* workload, const Settings* settings) try {
  return new_solver(workload, *settings);
} catch (const std::exception& error) {
  last_error = error.what();
  return nullptr;
}

bool peer_evaluate(Evaluator* evaluator, double* result) try {
  evaluator->evaluate(result);
  return true;
} catch (const std::exception& error) {
  last_error = error.what();
  return false;
}

void peer_destroy(Evaluator* evaluator) { delete evaluator; }

const char* peer_error() { return last_error.c_str(); }
}
