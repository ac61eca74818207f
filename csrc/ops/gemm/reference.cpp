#include "ops/gemm/reference.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <sstream>

#include "common/numbers.h"
#include "ops/gemm/int16/bound.h"
#include "ops/sums.h"

namespace gt {
namespace {

constexpr double kAlpha = -0.75;
constexpr double kBeta = 1.5;
constexpr int kSpots = 64;
constexpr int kNan = 0xff;  // in every byte, a NaN of every type

template <class T>
T& element(const View& view, Index batch, Index i, Index j) {
  return static_cast<T*>(view.data)[view.offset(batch, i, j)];
}

// Column j of b as it stands for numbers: b itself, or its quantized weights with their scales.
template <class T>
void read_column(const Gemm& gemm, Index batch, Index j, double* to) {
  const Index k = gemm.k;
  if (gemm.weights == Weights::int4) {
    const Int4Weights& b = gemm.int4;
    const Int4Weights::Column column = b.column(j);
    for (Index first = 0; first < k; first += b.group) {
      const T* const both = static_cast<const T*>(b.scales) + (first / b.group * gemm.n + j) * 2;
      const double scale = widen(both[0]);
      const double zero = widen(both[1]);
      for (Index p = first; p < first + b.group; ++p) to[p] = (column.at(p) - 8) * scale + zero;
    }
  } else if (gemm.weights == Weights::int8) {
    const double scale = widen(element<T>(gemm.c, 0, 0, j));
    const std::int8_t* const column = &element<std::int8_t>(gemm.b, 0, 0, j);
    for (Index p = 0; p < k; ++p) to[p] = column[p] * scale;
  } else {
    for (Index p = 0; p < k; ++p) to[p] = widen(element<T>(gemm.b, batch, p, j));
  }
}

// A quantized multiply has no scalars.
CallKind kind_for(const Gemm& gemm, CallKind call) {
  return gemm.is_quantized() ? CallKind::unscaled : call;
}

// What d holds before a scaled call: never zero, and exact in every type.
double initial(Index batch, Index i, Index j) {
  return (static_cast<int>((batch * 29 + i * 53 + j * 37) & 127) * 2 - 127) / 128.0;
}

Finding mismatch(const char* what, Index batch, Index row, Index col, double got, double wanted,
                 CallKind call) {
  std::ostringstream text;
  text << what << " [" << batch << ", " << row << ", " << col << "] is " << got;
  text << (std::isnan(got) ? " (unwritten?)" : "") << ", not " << wanted;
  if (call == CallKind::scaled) text << ", with alpha=" << kAlpha << " and beta=" << kBeta;
  return {Verdict::wrong, text.str()};
}

}  // namespace

Tolerance::Tolerance(const Gemm& gemm) {
  const auto k = static_cast<double>(gemm.k);
  const double summing = gemm.dtype == DType::float64 ? 0x1p-52 : 0x1p-24;
  // With both operands broadcast along k the terms are equal, and their errors do not cancel.
  const double growth = gemm.a.col == 0 && gemm.b.row == 0 ? k : 4 * std::sqrt(k);
  absolute = summing * (4 * k + 16);
  relative = summing * (growth + 4);
  if (gemm.precision_high) {
    const bool has_equal_ones = gemm.a.col == 0 || gemm.b.row == 0;
    const double spread = has_equal_ones ? std::sqrt(k) / 2 : std::sqrt(k / 18);
    of_operands =
        int16::usual_step(gemm.k, has_equal_ones) * std::max(8 * spread, growth == k ? k : 0);
  }
  if (size_of(gemm.dtype) != 2) return;
  const double rounding = gemm.dtype == DType::bfloat16 ? 0x1p-8 : 0x1p-11;
  relative += rounding;
  if (gemm.rounds_product()) of_product = rounding * (1 + 4 * rounding);
}

GemmReference::GemmReference(const Gemm& gemm) {
  const auto work = static_cast<Index>(std::min(gemm.flops() / 2, 0x1p60));
  segment_ = work <= 1 << 21 ? 1 : std::clamp<Index>(work >> 26, 16, 256);
  if (gemm.d.extent(gemm.batch, gemm.m, gemm.n) == 0) return;
  for (Index j = 0; j < gemm.n; ++j) {
    const double random = noise(j);  // never near zero, so that no element goes unseen
    weights_.push_back(segment_ == 1 ? 1 : (random + std::copysign(1.0, random)) / 2);
  }
  with_type(gemm.dtype, [&](auto type) { project<decltype(type)>(gemm); });
}

template <class T>
void GemmReference::project(const Gemm& gemm) {
  const Index segments = ceil_div(gemm.n, segment_);
  const Index k = gemm.k;
  std::vector<double> folded(segments * k);  // b @ weights
  std::vector<double> row(k);
  projections_.reserve(gemm.batch * gemm.m * segments);
  for (Index batch = 0; batch < gemm.batch; ++batch) {
    for (Index segment = 0; segment < segments; ++segment) {
      const Index end = std::min((segment + 1) * segment_, gemm.n);
      double* const sums = folded.data() + segment * k;
      std::fill_n(sums, k, 0);
      // In the order in which b lies in memory.
      const auto add = [&, b = gemm.b](Index p, Index j) {
        sums[p] += weights_[j] * widen(element<T>(b, batch, p, j));
      };
      for (Index j = segment * segment_; gemm.b.row == 1 && j < end; ++j) {
        if (gemm.weights == Weights::floats) {
          for (Index p = 0; p < k; ++p) add(p, j);
        } else {
          read_column<T>(gemm, batch, j, row.data());
          for (Index p = 0; p < k; ++p) sums[p] += weights_[j] * row[p];
        }
      }
      for (Index p = 0; gemm.b.row != 1 && p < k; ++p) {
        for (Index j = segment * segment_; j < end; ++j) add(p, j);
      }
    }
    for (Index i = 0; i < gemm.m; ++i) {
      for (Index p = 0; p < k; ++p) row[p] = widen(element<T>(gemm.a, batch, i, p));
      for (Index segment = 0; segment < segments; ++segment) {
        projections_.push_back(dot(row.data(), folded.data() + segment * k, k));
      }
    }
  }
  for (int spot = 0; segment_ > 1 && spot < kSpots; ++spot) {
    const auto pick = [&](Index size, unsigned axis) {
      if (spot < 8) return ((static_cast<unsigned>(spot) >> axis) & 1U) != 0 ? size - 1 : 0;
      return static_cast<Index>(std::abs(noise(spot * 3 + axis)) * static_cast<double>(size - 1));
    };
    Spot at{pick(gemm.batch, 0), pick(gemm.m, 1), pick(gemm.n, 2), 0};
    read_column<T>(gemm, at.batch, at.col, row.data());
    for (Index p = 0; p < k; ++p)
      at.product += widen(element<T>(gemm.a, at.batch, at.row, p)) * row[p];
    spots_.push_back(at);
  }
}

void GemmReference::prepare(Problem& problem, CallKind call) const {
  Gemm& gemm = as<Gemm>(problem);
  const Index bytes = gemm.d.extent(gemm.batch, gemm.m, gemm.n) * size_of(gemm.dtype);
  std::memset(gemm.d.data, kNan, bytes);
  if (kind_for(gemm, call) == CallKind::unscaled) return;
  gemm.alpha = kAlpha;
  gemm.beta = kBeta;
  gemm.c = gemm.d;
  with_type(gemm.dtype, [&](auto type) {
    using T = decltype(type);
    for (Index row = 0; bytes > 0 && row < gemm.batch * gemm.m; ++row) {
      const Index batch = row / gemm.m;
      const Index i = row % gemm.m;
      for (Index j = 0; j < gemm.n; ++j) {
        element<T>(gemm.d, batch, i, j) = narrow<T>(static_cast<Acc<T>>(initial(batch, i, j)));
      }
    }
  });
}

template <class T>
Finding GemmReference::compare(const Gemm& gemm, CallKind call) const {
  const Tolerance tolerance(gemm);
  const auto added = [&](Index batch, Index i, Index j) {
    if (call == CallKind::scaled) return kBeta * initial(batch, i, j);
    return gemm.beta == 0 ? 0 : double{widen(element<T>(gemm.c, batch, i, j))};
  };
  // Written so that NaN and infinity fail.
  const auto agrees = [](double got, double wanted, double allowed) {
    return std::abs(got - wanted) <= allowed && std::isfinite(got);
  };
  for (const Spot& at : spots_) {
    const double got = widen(element<T>(gemm.d, at.batch, at.row, at.col));
    const double addend = added(at.batch, at.row, at.col);
    const double wanted = gemm.alpha * at.product + addend;
    if (!agrees(got, wanted, tolerance.of(wanted, addend) + tolerance.of_operands)) {
      return mismatch("the output at", at.batch, at.row, at.col, got, wanted, call);
    }
  }
  // With gaps, each element is set back to NaN, so that whatever else was written stands out.
  const bool has_gaps = gemm.d.extent(gemm.batch, gemm.m, gemm.n) != gemm.batch * gemm.m * gemm.n;
  std::vector<double> values(gemm.n);
  std::vector<double> addends(gemm.n);
  const double of_operands = tolerance.of_operands * std::sqrt(static_cast<double>(segment_));
  const double* projection = projections_.data();
  for (Index row = 0; row < gemm.batch * gemm.m; ++row) {
    const Index batch = row / gemm.m;
    const Index i = row % gemm.m;
    T* const out = &element<T>(gemm.d, batch, i, 0);
    const Index step = gemm.d.col;
    for (Index j = 0; j < gemm.n; ++j) values[j] = widen(out[j * step]);
    if (call == CallKind::scaled || row == 0 || gemm.c.row != 0 || gemm.c.batch != 0) {
      for (Index j = 0; j < gemm.n; ++j) addends[j] = added(batch, i, j);
    }
    for (Index j = 0; has_gaps && j < gemm.n; ++j) std::memset(out + j * step, kNan, sizeof(T));
    for (Index first = 0; first < gemm.n; first += segment_) {
      double got = 0;
      double wanted = gemm.alpha * *projection++;
      double allowed = of_operands;
      for (Index j = first; j < std::min(first + segment_, gemm.n); ++j) {
        got += weights_[j] * values[j];
        wanted += weights_[j] * addends[j];
        allowed += std::abs(weights_[j]) * tolerance.of(values[j], addends[j]);
      }
      if (!agrees(got, wanted, allowed)) {
        return mismatch(segment_ == 1 ? "the output at" : "a weighted sum of the output from",
                        batch, i, first, got, wanted, call);
      }
    }
  }
  return {};
}

Finding GemmReference::check(const Problem& problem, CallKind call) const {
  const Gemm& gemm = as<Gemm>(problem);
  const Index extent = gemm.d.extent(gemm.batch, gemm.m, gemm.n);
  if (extent == 0) return {};
  Finding finding = with_type(
      gemm.dtype, [&](auto type) { return compare<decltype(type)>(gemm, kind_for(gemm, call)); });
  if (!finding.ok() || extent == gemm.batch * gemm.m * gemm.n) return finding;
  const auto* bytes = static_cast<const unsigned char*>(gemm.d.data);
  if (std::all_of(bytes, bytes + extent * size_of(gemm.dtype), [](int b) { return b == kNan; })) {
    return {};
  }
  return {Verdict::out_of_bounds, "it wrote to the padding between the output's rows"};
}

}  // namespace gt
