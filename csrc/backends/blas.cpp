#include "backends/blas.h"

#include <dlfcn.h>

#include <algorithm>
#include <climits>
#include <stdexcept>

#include "kernels/multiply.h"
#include "kernels/parallel.h"

namespace gt {
namespace {

constexpr int kRowMajor = 101;
constexpr int kPlain = 111;
constexpr int kTransposed = 112;
constexpr Index kWorthSharing = 1 << 16;  // elements to convert

template <class T>
using CblasGemm = void (*)(int, int, int, int, int, int, T, const T*, int, const T*, int, T, T*,
                           int);
template <class T>
using FortranGemm = void (*)(const char*, const char*, const int*, const int*, const int*, const T*,
                             const T*, const int*, const T*, const int*, const T*, T*, const int*);

// A matrix as BLAS takes it: `lines` contiguous runs of `length` elements, `ld` apart.
struct Lines {
  View view;  // with a line as its row
  Index lines;
  Index length;
  bool transposed;
  bool usable;
  void* copy = nullptr;

  Lines(const View& of, Index rows, Index cols, bool right_type, bool may_transpose)
      : transposed(may_transpose && of.col != 1 && cols != 1 && (of.row == 1 || rows == 1)) {
    view = transposed ? of.transposed() : of;
    lines = transposed ? cols : rows;
    length = transposed ? rows : cols;
    if (lines == 1) view.row = length;
    usable =
        right_type && (view.col == 1 || length == 1) && view.row >= length && view.row <= INT_MAX;
  }

  [[nodiscard]] Index copied() const { return usable ? 0 : lines * length; }
  [[nodiscard]] int ld() const { return static_cast<int>(usable ? view.row : length); }
  [[nodiscard]] void* data(DType dtype, Index batch) const {
    return usable ? view.from(dtype, batch, 0, 0).data : copy;
  }
};

// Calls body(first, count) for shares of `rows`, on torch's threads if they are many.
template <class Body>
void share_rows(Index rows, Index length, int threads, const Body& body) {
  const Index tasks = rows * length < kWorthSharing ? 1 : std::min<Index>(threads, rows);
  parallel(tasks, threads, [&](Index task) {
    const Index first = share_start(rows, 1, tasks, task);
    body(first, share_start(rows, 1, tasks, task + 1) - first);
  });
}

class Blas final : public Kernel {
 public:
  Blas(const Library& library, bool swap) : swap_(swap), fortran_(library.origin == Origin::torch) {
    void* handle = dlopen(library.path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle == nullptr) throw std::runtime_error(dlerror());
    const char* needed = fortran_ ? "sgemm_" : "cblas_sgemm";
    single_ = dlsym(handle, needed);
    double_ = dlsym(handle, fortran_ ? "dgemm_" : "cblas_dgemm");
    if (single_ == nullptr) throw std::runtime_error(library.path + " does not export " + needed);
  }

  [[nodiscard]] bool supports(const Problem& gemm) const override {
    return gemm.op == Op::gemm && !as_gemm(gemm).is_quantized() &&
           (gemm.dtype != DType::float64 || double_ != nullptr) &&
           std::min({gemm.batch, gemm.m, gemm.n, gemm.k}) > 0 &&
           std::max({gemm.batch * gemm.m, gemm.batch * gemm.n, gemm.k}) <= INT_MAX &&
           copies_fit(oriented(gemm));
  }

  void run(const Problem& problem, int threads, Scratch& scratch) const override {
    const Gemm gemm = oriented(problem);
    if (gemm.dtype == DType::float64) return run_as<double>(gemm, double_, threads, scratch);
    run_as<float>(gemm, single_, threads, scratch);
  }

 private:
  [[nodiscard]] Gemm oriented(const Problem& problem) const {
    return simplified(swap_ ? as_gemm(problem).swapped() : as_gemm(problem));
  }

  // Of a, b and d. BLAS takes 16-bit types as float32.
  static std::array<Lines, 3> lines_of(const Gemm& gemm) {
    const bool native = size_of(gemm.dtype) >= Index{sizeof(float)};
    return {Lines(gemm.a, gemm.m, gemm.k, native, true),
            Lines(gemm.b, gemm.k, gemm.n, native, true),
            Lines(gemm.d, gemm.m, gemm.n, native, false)};
  }

  static bool copies_fit(const Gemm& gemm) {
    const auto [a, b, d] = lines_of(gemm);
    const Index size = std::max<Index>(size_of(gemm.dtype), sizeof(float));
    return (a.copied() + b.copied() + d.copied()) * size <= most_scratch_bytes(1);
  }

  template <class T>
  void run_as(const Gemm& gemm, void* function, int threads, Scratch& scratch) const {
    const DType dtype = gemm.dtype;
    auto lines = lines_of(gemm);
    Lines& a = lines[0];
    Lines& b = lines[1];
    Lines& d = lines[2];
    for (Lines* of : {&a, &b, &d}) {
      if (!of->usable) of->copy = scratch.take(of->copied() * Index{sizeof(T)});
    }
    const auto copy = [&](const View& from, Index batch, const Lines& to) {
      share_rows(to.lines, to.length, threads, [&](Index first, Index count) {
        best_isa().widen(dtype, from.from(dtype, batch, first, 0), count, to.length,
                         static_cast<T*>(to.data(dtype, batch)) + first * to.ld(), to.ld());
      });
    };
    for (Index batch = 0; batch < gemm.batch; ++batch) {
      for (const Lines* of : {&a, &b}) {
        if (!of->usable && (batch == 0 || of->view.batch != 0)) copy(of->view, batch, *of);
      }
      if (d.usable) {
        if (gemm.beta != 0 && gemm.c.data != gemm.d.data) copy(gemm.c, batch, d);
        call<T>(function, gemm, batch, gemm.alpha, a, b, gemm.beta, d);
        continue;
      }
      call<T>(function, gemm, batch, 1, a, b, 0, d);
      share_rows(gemm.m, gemm.n, threads, [&](Index first, Index count) {
        Gemm part = gemm;
        part.m = count;
        part.c = gemm.c.from(dtype, batch, first, 0);
        part.d = gemm.d.from(dtype, batch, first, 0);
        best_isa().finish(part, static_cast<T*>(d.copy) + first * gemm.n, gemm.n);
      });
    }
  }

  template <class T>
  void call(void* function, const Gemm& gemm, Index batch, T alpha, const Lines& a, const Lines& b,
            T beta, const Lines& d) const {
    const auto at = [&](const Lines& of) { return static_cast<T*>(of.data(gemm.dtype, batch)); };
    const int m = static_cast<int>(gemm.m);
    const int n = static_cast<int>(gemm.n);
    const int k = static_cast<int>(gemm.k);
    const int lda = a.ld();
    const int ldb = b.ld();
    const int ldd = d.ld();
    if (fortran_) {  // column-major, so it is given the transposed product
      reinterpret_cast<FortranGemm<T>>(function)(b.transposed ? "T" : "N", a.transposed ? "T" : "N",
                                                 &n, &m, &k, &alpha, at(b), &ldb, at(a), &lda,
                                                 &beta, at(d), &ldd);
    } else {
      reinterpret_cast<CblasGemm<T>>(function)(kRowMajor, a.transposed ? kTransposed : kPlain,
                                               b.transposed ? kTransposed : kPlain, m, n, k, alpha,
                                               at(a), lda, at(b), ldb, beta, at(d), ldd);
    }
  }

  void* single_;
  void* double_;
  bool swap_;
  bool fortran_;
};

class BlasBackend final : public Backend {
 public:
  explicit BlasBackend(const Library& library)
      : library_(library), swapped_(library.name + "_swapped") {}

  // The BLAS inside torch runs on torch's threads.
  [[nodiscard]] Traits traits() const override {
    return {library_.origin, library_.origin == Origin::user};
  }

  [[nodiscard]] std::vector<Offer> list(const Problem& problem,
                                        const Wish& /*wish*/) const override {
    if (problem.op != Op::gemm || as_gemm(problem).is_quantized() || problem.reproducible)
      return {};
    if (library_.origin == Origin::user) return {{library_.name, Rank::asked_for}};
    return {{library_.name, Rank::spare}, {swapped_, Rank::spare}};
  }

  [[nodiscard]] bool has(const std::string& name) const override {
    return name == library_.name || (name == swapped_ && library_.origin != Origin::user);
  }
  [[nodiscard]] std::unique_ptr<Kernel> prepare(const std::string& name) const override {
    return std::make_unique<Blas>(library_, name == swapped_);
  }

 private:
  Library library_;
  std::string swapped_;  // the candidate that computes the transposed product
};

}  // namespace

std::unique_ptr<Backend> blas_backend(const Library& library) {
  return std::make_unique<BlasBackend>(library);
}

}  // namespace gt
