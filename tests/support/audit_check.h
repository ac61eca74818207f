// The audit's bounds against a real kernel: no false alarm on any values, in any floating-point
// mode, and on ordinary values an alarm for a small error at any spot.
#pragma once

#include <cfenv>
#include <cmath>
#include <functional>

#include "check.h"
#include "common/numbers.h"

namespace gt {

enum class Values {
  ordinary,
  positive,    // so that errors add up
  constant,    // and so that every step rounds the same way
  any_size,    // from the type's denormals to its largest
  one_size,    // that differs from one operand to the next
  outliers,    // which cancel, among small ones
  not_finite,  // a few
  count
};

inline double uniform() { return noise(random_bits()); }

// The smallest and the largest power of two.
inline std::pair<int, int> exponents_of(DType dtype) {
  if (dtype == DType::float64) return {-1074, 1023};
  return dtype == DType::float16 ? std::pair{-24, 15} : std::pair{-149, 127};
}

inline void fill(Bytes& bytes, DType dtype, Values style) {
  const int constant = random_bits();
  for (auto& byte : bytes) byte = style == Values::constant ? constant : random_bits();
  if (is_integer(dtype)) return;
  const auto [low, high] = exponents_of(dtype);
  const auto any_size = [&, low = low, high = high] {
    return std::ldexp(1.0, low + static_cast<int>(random_bits() % (high - low + 1)));
  };
  const double size = pick({any_size(), any_size(), 30.0, 1.0});
  const double first = uniform();
  const auto next = [&]() -> double {
    if (style == Values::positive) return 1 + uniform();
    if (style == Values::constant) return first;
    if (style == Values::any_size) return uniform() * (random_bits() % 8 ? size : any_size());
    if (style == Values::one_size) return uniform() * size;
    if (style == Values::outliers && random_bits() % 8 == 0) return pick({-100.0, 100.0, 0.0});
    if (style == Values::not_finite && random_bits() % 500 == 0)
      return pick({INFINITY, -INFINITY, NAN});
    return uniform() * (style == Values::outliers ? 1e-3 : 1);
  };
  with_type(dtype, [&](auto type) {
    using T = decltype(type);
    for (std::size_t at = 0; at < bytes.size() / sizeof(T); ++at)
      reinterpret_cast<T*>(bytes.data())[at] = narrow<T>(static_cast<Acc<T>>(next()));
  });
}

// As torch.set_flush_denormal does, on this thread alone.
inline void flush_denormals() {
#ifdef __x86_64__
  __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040);
#endif
}

// By a tenth of its terms' size, or for an integer by one.
inline void spoil(const Spot& spot, bool is_coarse) {
  void* const address = const_cast<void*>(spot.address);
  if (spot.dtype == DType::int32) {
    ++*static_cast<Int32*>(address);
    return;
  }
  with_type(spot.dtype, [&](auto type) {
    using T = decltype(type);
    *static_cast<T*>(address) = narrow<T>(
        static_cast<Acc<T>>(spot.wanted.value + spot.wanted.size / 10 + (is_coarse ? 0.5 : 0.01)));
  });
}

inline Index spots_checked[static_cast<int>(Values::count)];

// `prepare` may change the operands once they have values. `run` is false if the kernel gives up.
inline void check_audit(const Problem& layout, const std::function<void(Problem&, Values)>& prepare,
                        const std::function<bool(const Problem&)>& run) {
  const Operator& op = operator_of(layout);
  const auto call = op.copy(layout);
  const auto style = static_cast<Values>(random_bits() % static_cast<int>(Values::count));
  current_case += ", values " + std::to_string(static_cast<int>(style));
  std::vector<Bytes> memory;
  for (const Operand& operand : op.operands_of(*call)) {
    fill(memory.emplace_back(operand.bytes), operand.dtype, style);
    *operand.address = memory.back().data();
  }
  prepare(*call, style);

  // The kernel's threads need not have the calling thread's mode.
  const auto enter_any_mode = [] {
    std::fesetenv(FE_DFL_ENV);
    std::fesetround(pick({FE_TONEAREST, FE_TONEAREST, FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO}));
    if (pick({false, true})) flush_denormals();
  };
  Spots spots(random_bits(), true, call->precision_high);
  enter_any_mode();
  op.add_spots(*call, spots);
  enter_any_mode();
  const bool has_run = run(*call);
  std::fesetenv(FE_DFL_ENV);
  require(has_run || style != Values::ordinary, "it gave up");
  if (!has_run) return;

  for (const Spot& spot : spots.all()) {
    if (!spot.is_right())
      std::printf("%a is not %a, within %a\n", spot.found(), spot.wanted.value, spot.wanted.error);
    require(spot.is_right(), "a false alarm");
  }
  spots_checked[static_cast<int>(style)] += spots.all().size();
  if (style != Values::ordinary) return;
  require(!spots.all().empty(), "nothing is audited");
  std::size_t caught = 0;
  for (const Spot& spot : spots.all()) {
    spoil(spot, call->precision_high);
    caught += !spot.is_right();
  }
  // Winograd's larger tile has a wide bound at the last of its rows and columns.
  const bool is_uneven = call->precision_high && call->op == Op::conv;
  require(is_uneven ? caught > 0 : caught == spots.all().size(),
          "the audit lets a wrong output pass");
}

inline void require_spots_on_all_values() {
  current_case = "the audit";
  for (const Index count : spots_checked) require(count > 0, "some values are never audited");
}

}  // namespace gt
