// Checks one instruction family, with the blocking and threading around it, and without Python.
//
//   kernel_check results FAMILY CASES  random plans on random views, against float64
//   kernel_check order FAMILY CASES    the same when reproducible, against the documented order
//   kernel_check threads FAMILY        each way of sharing a multiply among threads
//   kernel_check scratch FAMILY        the working memory that large multiplies take
//
// Operands and scratch come from malloc at their exact sizes, so that AddressSanitizer sees any
// stray access. Both start as NaN, so that reading a gap or a stale byte shows in the result.
#include <omp.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <chrono>
#include <cmath>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "backends/planner.h"
#include "check.h"
#include "kernels/multiply.h"
#include "numbers.h"

using namespace gt;

namespace {

View random_view(Index batch, Index rows, Index cols, bool input) {
  const Index step = pick({1, 1, 1, 1, 2});
  const Index pad = pick({0, 0, 3});
  View view{nullptr, 0, cols * step + pad, step};
  if (pick({0, 1})) view = {nullptr, 0, step, rows * step + pad};
  view.batch = input && pick({0, 0, 1}) ? 0 : view.extent(1, rows, cols) + pad;
  return view;
}

// Random values in the places that `view` names.
class Operand {
 public:
  Operand(const Gemm& gemm, View& view, Index rows, Index cols)
      : bytes(view.extent(gemm.batch, rows, cols) * size_of(gemm.dtype), kNan),
        dtype_(gemm.dtype),
        view_(view),
        batch_(gemm.batch),
        rows_(rows),
        cols_(cols) {
    view.data = bytes.data();
    each_element([](auto& element) {
      using T = std::decay_t<decltype(element)>;
      element = narrow<T>(std::uniform_real_distribution<double>(-1, 1)(random_bits));
    });
  }

  // As [batch, rows, cols].
  std::vector<double> values() {
    std::vector<double> all;
    each_element([&](auto& element) { all.push_back(widen(element)); });
    return all;
  }

  void fill_with_nan() {
    each_element([](auto& element) { std::memset(&element, kNan, sizeof element); });
  }

  // Gives each element the value for its row and column.
  template <class Value>
  void fill(const Value& value_at) {
    Index place = 0;
    each_element([&](auto& element) {
      element =
          narrow<std::decay_t<decltype(element)>>(value_at(place / cols_ % rows_, place % cols_));
      ++place;
    });
  }

  Bytes bytes;

 private:
  template <class Body>
  void each_element(const Body& body) {
    with_type(dtype_, [&](auto type) {
      auto* const data = reinterpret_cast<decltype(type)*>(bytes.data());
      for (Index b = 0; b < batch_; ++b) {
        for (Index i = 0; i < rows_; ++i) {
          for (Index j = 0; j < cols_; ++j) body(data[view_.offset(b, i, j)]);
        }
      }
    });
  }

  DType dtype_;
  View view_;
  Index batch_, rows_, cols_;
};

// The most that one rounding to nearest changes a value, relative to its size.
double rounding_of(DType dtype) {
  if (size_of(dtype) == 2) return dtype == DType::bfloat16 ? 0x1p-8 : 0x1p-11;
  return dtype == DType::float32 ? 0x1p-24 : 0x1p-53;
}

// A multiply's operands, and its product in float64.
class Case {
 public:
  explicit Case(const Gemm& layout)
      : gemm(layout),
        a_(gemm, gemm.a, gemm.m, gemm.k),
        b_(gemm, gemm.b, gemm.k, gemm.n),
        c_(gemm, gemm.c, gemm.m, gemm.n),
        d_(gemm, gemm.d, gemm.m, gemm.n),
        product_(gemm.batch * gemm.m * gemm.n),
        magnitude_(product_.size()) {
    const std::vector<double> a = a_.values();
    const std::vector<double> b = b_.values();
    for (Index row = 0; row < gemm.batch * gemm.m; ++row) {
      for (Index p = 0; p < gemm.k; ++p) {
        for (Index j = 0; j < gemm.n; ++j) {
          const double term = a[row * gemm.k + p] * b[(row / gemm.m * gemm.k + p) * gemm.n + j];
          product_[row * gemm.n + j] += term;
          magnitude_[row * gemm.n + j] += std::abs(term);
        }
      }
    }
  }

  // Multiplies into a d that holds NaN, checks it, and returns its bits.
  Bytes run(const Isa& isa, const Plan& plan, int threads) {
    d_.fill_with_nan();
    return checked(isa, plan, gemm, threads, c_);
  }

  // The same with other scalars, adding to what d holds.
  void run_in_place(const Isa& isa, const Plan& plan, int threads) {
    Gemm scaled = gemm;
    scaled.c = gemm.d;
    scaled.alpha = -0.75;
    scaled.beta = 1.5;
    checked(isa, plan, scaled, threads, d_);
  }

  // Large terms that often cancel, and so leave what the order has kept of the small ones.
  void use_cancelling_values() {
    const auto value = [](Index, Index) { return pick({1.0, -1.0, 0x1p13, -0x1p13, 0.0}); };
    a_.fill(value);
    b_.fill(value);
  }

  // One row of a, or column of b, is zero but for a value that is a denormal or makes one.
  void add_a_tiny_value() {
    const Index i = random_bits() % gemm.m, j = random_bits() % gemm.n, at = random_bits() % gemm.k;
    const auto [tiny, usual] =
        pick<std::pair<double, double>>({{0x1p-130, 0x1p30}, {0x1p-100, 0x1p-30}});
    const bool in_a = pick({false, true});
    a_.fill([&](Index row, Index p) { return in_a && row == i ? tiny * (p == at) : usual; });
    b_.fill([&](Index p, Index col) { return !in_a && col == j ? tiny * (p == at) : usual; });
  }

  // docs/reproducible.md, one element at a time.
  template <class T>
  void require_documented_order(const Isa& isa, const Plan& plan, int threads) {
    using Sum = Acc<T>;
    start_case(name_of(plan), gemm, threads);
    d_.fill_with_nan();
    ExactScratch scratch;
    multiply(isa, plan, gemm, threads, scratch);
    const std::vector<double> a = a_.values(), b = b_.values(), c = c_.values(), d = d_.values();
    const Index segment = sizeof(T) == 2 || gemm.k > 2048 ? 64 : 32;
    for (Index place = 0; place < Index(d.size()); ++place) {
      const Index row = place / gemm.n;
      Sum total = 0;
      for (Index first = 0; first < gemm.k; first += segment) {
        Sum sum = 0;
        for (Index p = first; p < std::min(first + segment, gemm.k); ++p) {
          const Sum weight = b[(row / gemm.m * gemm.k + p) * gemm.n + place % gemm.n];
          sum = std::fma(Sum(a[row * gemm.k + p]), weight, sum);
        }
        total += sum;
      }
      total *= Sum(gemm.alpha);
      if (gemm.beta != 0) total = std::fma(Sum(gemm.beta), Sum(c[place]), widen(narrow<T>(total)));
      require(d[place] == widen(narrow<T>(total)), "bits of another order");
    }
  }

  Gemm gemm;

 private:
  Bytes checked(const Isa& isa, const Plan& plan, const Gemm& call, int threads, Operand& added) {
    start_case(name_of(plan), call, threads);
    const std::vector<double> c = added.values();
    ExactScratch scratch;
    multiply(isa, plan, call, threads, scratch);

    const std::vector<double> d = d_.values();
    const double summing = 2 * double(call.k + 4) * rounding_of(accumulator_of(call.dtype));
    const double underflow = call.dtype == DType::float16 ? 0x1p-25 : 0;
    for (std::size_t i = 0; i < d.size(); ++i) {
      const double wanted = call.alpha * product_[i] + call.beta * c[i];
      const double allowed = rounding_of(call.dtype) * std::abs(wanted) + underflow +
                             summing * (magnitude_[i] + std::abs(call.beta * c[i]));
      require(std::abs(d[i] - wanted) <= allowed, "a wrong result");
    }
    const Bytes bits = d_.bytes;
    d_.fill_with_nan();
    require(d_.bytes == Bytes(bits.size(), kNan), "a write between the elements of d");
    std::copy(bits.begin(), bits.end(), d_.bytes.begin());
    return bits;
  }

  Operand a_, b_, c_, d_;
  std::vector<double> product_, magnitude_;
};

Gemm random_problem(DType dtype, Index k) {
  Gemm gemm{{dtype, pick({1, 1, 3}), size_up_to(40), size_up_to(170), k}};
  gemm.a = random_view(gemm.batch, gemm.m, gemm.k, true);
  gemm.b = random_view(gemm.batch, gemm.k, gemm.n, true);
  gemm.c = pick({0, 1}) ? View{nullptr, 0, 0, 1} : random_view(gemm.batch, gemm.m, gemm.n, true);
  gemm.d = random_view(gemm.batch, gemm.m, gemm.n, false);
  gemm.beta = pick({0, 1});
  return gemm;
}

void check_results(const Isa& isa, int cases) {
  for (int index = 0; index < cases; ++index) {
    const Index k = size_up_to(pick({40, 300})) - (index % 25 == 0);
    Case one(random_problem(static_cast<DType>(index % 4), k));
    const Plan plan = random_plan();
    one.run(isa, plan, pick({1, 2, 7, 64}));
    one.run_in_place(isa, plan, pick({1, 2, 7, 64}));
  }
}

// A bfloat16 output hides most differences in the order, unless the values are chosen to show them.
void check_order_in_pairs(const Isa& isa, int cases) {
  for (int index = 0; index < cases; ++index) {
    Gemm gemm = random_problem(DType::bfloat16, size_up_to(pick({12, 140})));
    gemm.reproducible = true;
    gemm.beta = 0;
    Case one(gemm);
    Plan plan = random_plan();
    plan.method = Method::packed;
    plan.pairs = true;
    index % 2 == 0 ? one.use_cancelling_values() : one.add_a_tiny_value();
    std::fesetround(
        pick({FE_TONEAREST, FE_TONEAREST, FE_TONEAREST, FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO}));
    one.require_documented_order<BFloat16>(isa, plan, pick({1, 2, 7}));
    std::fesetround(FE_TONEAREST);
  }
}

void check_order(const Isa& isa, int cases) {
  check_order_in_pairs(isa, cases / 2);
  for (int index = 0; index < cases; ++index) {
    const Index k = index % 51 == 0 ? 2040 + size_up_to(16) : size_up_to(pick({70, 300}));
    Gemm gemm = random_problem(static_cast<DType>(index % 4), k);
    gemm.reproducible = true;
    gemm.alpha = pick({1.0, 1.0, -0.3});
    gemm.beta *= pick({1.0, 0.7});
    Case one(gemm);
    with_type(gemm.dtype, [&](auto type) {
      one.require_documented_order<decltype(type)>(isa, random_plan(), pick({1, 2, 7, 64}));
    });
  }
}

// A real micro-kernel, but packing a notes which thread did it and then gives way to the others.
// Threads that share memory by mistake then spoil each other's work even on one core.
const MicroKernel* watched = nullptr;
std::atomic<std::uint64_t> threads_seen;

void pack_and_give_way(const Block& from, Index rows, Index depth, PackedRow* to) {
  watched->pack_a(from, rows, depth, to);
  threads_seen |= std::uint64_t{1} << omp_get_thread_num();
  std::this_thread::sleep_for(std::chrono::microseconds(200));
}

// Runs the same parts one after the other, on the calling thread.
Bytes run_serially(Case& one, const Isa& isa, const Plan& plan, int threads) {
  omp_set_max_active_levels(0);
  const Bytes bits = one.run(isa, plan, threads);
  omp_set_max_active_levels(1);
  return bits;
}

void check_threads(const Isa& isa) {
  Gemm gemm{{DType::float32, 3, 45, 200, 330}};
  gemm.a = {nullptr, gemm.m * gemm.k, 1, gemm.m};  // by columns, so that it is always packed
  gemm.b = {nullptr, gemm.k * gemm.n, gemm.n, 1};
  gemm.c = gemm.d = {nullptr, gemm.m * gemm.n, gemm.n, 1};
  gemm.beta = 1;
  Case one(gemm);
  Plan plan;
  watched = &isa.kernel(gemm, plan);
  MicroKernel kernel = *watched;
  kernel.pack_a = pack_and_give_way;
  const Isa watching{"watching", isa.needs, &kernel, 1, nullptr, &isa};

  for (const int threads : {2, 7, 64}) {
    for (const Split split : {Split::n, Split::m, Split::k, Split::batch, Split::grid}) {
      plan.split = split;
      threads_seen = 0;
      const Bytes nearest = one.run(watching, plan, threads);
      const Index parts = grid_for(kernel, plan, gemm, threads).parts();
      require(parts > 1 && __builtin_popcountll(threads_seen) == parts, "a part without a thread");
      require(nearest == run_serially(one, isa, plan, threads), "bits that depend on timing");

      std::fesetround(FE_UPWARD);
      const Bytes upward = one.run(watching, plan, threads);
      require(upward != nearest && upward == run_serially(one, isa, plan, threads),
              "a thread that ignores the caller's rounding");
      std::fesetround(FE_TONEAREST);
      int changed = 0;
#pragma omp parallel num_threads(threads) reduction(+ : changed)
      changed += std::fegetround() != FE_TONEAREST;
      require(changed == 0, "a thread that is left with the caller's rounding");
    }
  }
}

// What `multiply` asks for first. It is stopped there, so the operands need not exist.
Index scratch_for(const Isa& isa, const Plan& plan, const Gemm& gemm, int threads) {
  struct Stopping final : Scratch {
    void* take(Index bytes) override { throw bytes; }
    void release() override {}
  } scratch;
  try {
    multiply(isa, plan, gemm, threads, scratch);
  } catch (const Index bytes) {
    return bytes;
  }
  return 0;
}

void check_scratch(const Isa& isa) {
  constexpr Index kMegabyte = 1 << 20;
  for (const int threads : {4, 64, 256}) {
    for (const Index rows : {1, 64, 4096, 65536}) {
      Gemm gemm{{DType::float32, 1, rows, 16384, 8192}};
      gemm.a = {nullptr, 0, gemm.k, 1};
      gemm.b = {nullptr, 0, 1, gemm.k};
      gemm.d = {nullptr, 0, gemm.n, 1};
      for (const Plan& plan : plans_for(isa, gemm, threads, true)) {
        start_case(name_of(plan), gemm, threads);
        const Index bytes = scratch_for(isa, plan, gemm, threads);
        require(bytes <= most_scratch_bytes(threads), "working memory past the cap");
        if (plan.method == Method::dot && plan.prefetch == 0) {
          require(bytes < 3 * kMegabyte * threads, "room for a prefetcher that is not used");
        }
      }
    }
  }
}

}  // namespace

int main(int count, char** arguments) {
  return run_check(count, arguments, {{"results", check_results}, {"order", check_order}},
                   {{"threads", check_threads}, {"scratch", check_scratch}});
}
