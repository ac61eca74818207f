// Single outputs of a multiply, for the audit.
#include "ops/gemm/description.h"
#include "ops/gemm/int16/bound.h"

namespace gt {
namespace {

template <class T>
const T& element(const View& view, Index batch, Index i, Index j) {
  return static_cast<const T*>(view.data)[view.offset(batch, i, j)];
}

// Of one row of a and one column of b.
struct Terms {
  double sum = 0;
  double size = 0;
  double summed = 0;   // the size of what a kernel may really add up
  double factors = 0;  // the size of all of a's and b's elements

  void add(double a, double b, double b_as_summed) {
    sum += a * b;
    size += std::abs(a * b);
    summed += std::abs(a) * b_as_summed;
    factors += std::abs(a) + b_as_summed;
  }
};

template <class T>
Terms terms_of(const Gemm& gemm, Index batch, Index i, Index j) {
  Terms terms;
  const T* const a = &element<T>(gemm.a, batch, i, 0);
  const auto add_column = [&](const auto* b) {
    for (Index p = 0; p < gemm.k; ++p) {
      const double weight = widen(b[p * gemm.b.row]);
      terms.add(widen(a[p * gemm.a.col]), weight, std::abs(weight));
    }
  };
  if (gemm.weights == Weights::floats) add_column(&element<T>(gemm.b, batch, 0, j));
  if (gemm.weights == Weights::int8) add_column(&element<std::int8_t>(gemm.b, 0, 0, j));
  if (gemm.weights != Weights::int4) return terms;

  // A kernel may multiply by q plus an offset, and take that off afterwards. The offset is 128
  // where it makes a bfloat16 of q's bits.
  const double reach = std::is_same_v<T, BFloat16> ? 280 : 32;
  const Int4Weights& b = gemm.int4;
  const Int4Weights::Column column = b.column(j);
  for (Index first = 0; first < gemm.k; first += b.group) {
    const T* const both = static_cast<const T*>(b.scales) + (first / b.group * gemm.n + j) * 2;
    const double scale = widen(both[0]);
    const double zero = widen(both[1]);
    for (Index p = first; p < first + b.group; ++p) {
      terms.add(widen(a[p * gemm.a.col]), (column.at(p) - 8) * scale + zero,
                reach * std::abs(scale) + std::abs(zero));
    }
  }
  return terms;
}

template <class T>
double error_of_int16(const Gemm& gemm, Index batch, Index i, Index j) {
  int16::Bound bound(gemm.k);
  for (Index p = 0; p < gemm.k; ++p)
    bound.add(widen(element<T>(gemm.a, batch, i, p)), widen(element<T>(gemm.b, batch, p, j)));
  return bound.error();
}

template <class T>
void add_float_spot(const Gemm& gemm, Index batch, Index i, Index j, Spots& spots,
                    double more_error) {
  const Arithmetic& in = gemm.dtype == DType::float64 ? kInFloat64 : kInFloat32;
  const T* const output = &element<T>(gemm.d, batch, i, j);
  const Terms terms = terms_of<T>(gemm, batch, i, j);
  const double c = gemm.reads_c() ? widen(element<T>(gemm.c, batch, i, j)) : 0;
  if (std::isnan(terms.factors + std::abs(c))) return spots.add_not_finite(output, gemm.dtype);

  const double alpha = gemm.weights == Weights::int8 ? c : gemm.alpha;
  const double addend = gemm.beta * c;
  // Everything that a kernel may hold on its way, whichever factor it scales first.
  const double held = (1 + std::abs(alpha)) * (terms.factors + terms.summed) +
                      (1 + std::abs(gemm.beta)) * std::abs(c);
  if (!(held < in.huge)) return;
  const double steps = (1 + std::abs(alpha)) * static_cast<double>(gemm.k + 4);
  Estimate sum{alpha * terms.sum, std::abs(alpha) * terms.size + std::abs(addend),
               in.error_of_sum(gemm.k) * (std::abs(alpha) * terms.summed + std::abs(addend)) +
                   in.tiny * (held + steps + std::abs(gemm.beta))};
  sum.error += more_error;
  if (spots.are_coarse()) sum.error += std::abs(alpha) * error_of_int16<T>(gemm, batch, i, j);
  if (gemm.rounds_product()) {
    sum.error += error_of_storing(gemm.dtype, sum) + error_of_storing(gemm.dtype, {addend});
  }
  sum.value += addend;
  spots.add(output, gemm.dtype, sum);
}

void add_integer_spot(const Gemm& gemm, Index i, Index j, Spots& spots) {
  Int32 sum = 0;
  for (Index p = 0; p < gemm.k; ++p) {
    const int bits = element<std::uint8_t>(gemm.a, 0, i, p);
    const int a = gemm.dtype == DType::int8 && bits > 127 ? bits - 256 : bits;
    sum += a * element<std::int8_t>(gemm.b, 0, p, j);
  }
  spots.add(&element<Int32>(gemm.d, 0, i, j), DType::int32, {static_cast<double>(sum), 1, 0});
}

}  // namespace

void add_spot(const Gemm& gemm, const Spots::Place& place, Spots& spots, double more_error) {
  if (is_integer(gemm.dtype)) return add_integer_spot(gemm, place[1], place[2], spots);
  with_type(gemm.dtype, [&](auto type) {
    add_float_spot<decltype(type)>(gemm, place[0], place[1], place[2], spots, more_error);
  });
}

}  // namespace gt
