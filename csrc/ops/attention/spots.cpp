// Single outputs of attention, for the audit. One costs a row of scores, so a few columns of each
// chosen row are taken together.
//
// A score's error becomes a relative error of its weight. Each weight may also be off by what the
// exponential and the rescaling of sums add, and one far below the highest may count as zero.
#include "ops/attention/description.h"
#include "ops/gemm/int16/bound.h"

namespace gt {
namespace {

constexpr Arithmetic kIn = kInFloat32;
constexpr double kExponentialError = 5e-5;
constexpr double kNegligible = 2e-34;  // e^-78, of all of a row's weights
constexpr double kHugeTerm = 1e26;     // no call has enough smaller ones to overflow
constexpr Estimate kUnknown{NAN, NAN, NAN};

using Columns = std::array<Index, 4>;
using Sums = std::array<Estimate, std::tuple_size_v<Columns>>;

template <class T>
class Rows {
 public:
  Rows(const Attention& call, Spots& spots)
      : call_(call),
        spots_(spots),
        columns_{0, call.head_size - 1, spots.below(call.head_size), spots.below(call.head_size)},
        dot_error_(kIn.error_of_sum(call.head_size)),
        tiny_(kIn.tiny * (1 + std::abs(call.scale))) {}

  void add_output(Index batch, Index head, Index i) {
    const Index keys = keys_seen_by(i);
    // In bfloat16 each weight may be rounded to that type, as PyTorch's own are.
    const double slack = kExponentialError + 0x1p-22 * static_cast<double>(keys + 64) +
                         (std::is_same_v<T, BFloat16> ? 0x1p-7 : 0);
    double level = -INFINITY;
    Estimate total;
    Sums sums{};
    double largest_value = 0;
    for (Index j = 0; j < keys; ++j) {
      const Estimate score = score_of(batch, head, i, j);
      if (score.value == -INFINITY) continue;
      const double highest = score.value + score.error + slack;
      if (std::isnan(highest)) return;
      if (highest > level) {
        const double keep = std::exp(level - highest);
        level = highest;
        scale(total, keep);
        for (Estimate& sum : sums) scale(sum, keep);
      }
      const double weight = std::exp(score.value - level);
      const Estimate factor{weight, weight, std::exp(highest - level) - weight};
      const T* const value = row(call_.value, batch, head / call_.group_size(), j);
      total.value += factor.value;
      total.error += factor.error;
      add(sums, factor, value, 1);
      if (spots_.are_coarse()) {
        const double error = (factor.value + factor.error) * error_of_weighing(value);
        for (Estimate& sum : sums) sum.error += error;
      }
      for (const Index p : columns_)
        largest_value = std::max<double>(largest_value, std::abs(widen(value[p])));
    }
    if (!(total.error < total.value / 2)) return;  // or the row sees nothing
    const double least = total.value - total.error;
    const double left_out = 2 * kNegligible * static_cast<double>(keys) * (largest_value + 1);
    for (std::size_t c = 0; c < sums.size(); ++c) {
      const double mean = sums[c].value / total.value;
      spots_.add(row(call_.out, batch, head, i) + columns_[c], call_.dtype,
                 {mean, sums[c].size / total.value,
                  (sums[c].error + std::abs(mean) * total.error) / least + left_out});
    }
    const double logsumexp = level + std::log(total.value);
    const double size = 1 + std::abs(logsumexp);
    spots_.add(logsumexp_of(batch, head, i), DType::float32,
               {logsumexp, size, total.error / least + 4 * kIn.rounding * size});
  }

  void add_query_gradient(Index batch, Index head, Index i) {
    const Estimate mean = mean_gradient(batch, head, i);
    Sums sums{};
    for (Index j = 0; j < keys_seen_by(i); ++j) {
      const Estimate weight = weight_of(batch, head, i, j);
      add(sums, score_gradient(batch, head, i, j, weight, mean),
          row(call_.key, batch, head / call_.group_size(), j), call_.scale);
    }
    add_row(row(call_.grad_query, batch, head, i), sums, call_.keys);
  }

  void add_key_gradients(Index batch, Index kv_head, Index j) {
    Sums of_key{};
    Sums of_value{};
    const Index group = call_.group_size();
    for (Index head = kv_head * group; head < (kv_head + 1) * group; ++head) {
      for (Index i = call_.causal ? j : 0; i < call_.queries; ++i) {
        const Estimate weight = weight_of(batch, head, i, j);
        add(of_value, weight, row(call_.grad_out, batch, head, i), 1);
        add(of_key, score_gradient(batch, head, i, j, weight, mean_gradient(batch, head, i)),
            row(call_.query, batch, head, i), call_.scale);
      }
    }
    add_row(row(call_.grad_key, batch, kv_head, j), of_key, call_.queries * group);
    add_row(row(call_.grad_value, batch, kv_head, j), of_value, call_.queries * group);
  }

 private:
  static const T* row(const Heads& of, Index batch, Index head, Index i) {
    return static_cast<const T*>(of.data) + of.offset(batch, head, i);
  }

  [[nodiscard]] const float* logsumexp_of(Index batch, Index head, Index i) const {
    return static_cast<const float*>(call_.logsumexp.data) + call_.logsumexp.offset(batch, head, i);
  }

  [[nodiscard]] Index keys_seen_by(Index i) const {
    return call_.causal ? std::min(i + 1, call_.keys) : call_.keys;
  }

  static void scale(Estimate& estimate, double by) {
    estimate = {estimate.value * by, estimate.size * by, estimate.error * by};
  }

  // In 16-bit integers, for each unit of weight: a step of the value's own, and one of each weight
  // in its block.
  [[nodiscard]] double error_of_weighing(const T* value) const {
    double size = 0;
    for (Index p = 0; p < call_.head_size; ++p) {
      const double each = std::abs(widen(value[p]));
      if (!(each <= size)) size = each;
    }
    const auto keys = static_cast<double>(std::min(call_.keys, int16::kMostKeys));
    return 1.01 * size * (1 / int16::kLargestValue + keys / int16::kLargestElement);
  }

  [[nodiscard]] double error_of_int16(const T* a, const T* b) const {
    int16::Bound bound(call_.head_size);
    for (Index p = 0; p < call_.head_size; ++p) bound.add(widen(a[p]), widen(b[p]));
    return bound.error();
  }

  // Of two rows, times `factor`.
  [[nodiscard]] Estimate dot(const T* a, const T* b, double factor) const {
    double sum = 0;
    double size = 0;
    double elements = 0;
    const Index count = call_.head_size;
#pragma omp simd reduction(+ : sum, size, elements)
    for (Index p = 0; p < count; ++p) {
      const double x = widen(a[p]);
      const double y = widen(b[p]);
      sum += x * y;
      size += std::abs(x * y);
      elements += std::abs(x) + std::abs(y);
    }
    const double held = size + elements + static_cast<double>(count);
    if (!((1 + std::abs(factor)) * held < kIn.huge)) return kUnknown;
    size *= std::abs(factor);
    const double of_int16 = spots_.are_coarse() ? std::abs(factor) * error_of_int16(a, b) : 0;
    return {factor * sum, size, dot_error_ * size + tiny_ * held + of_int16};
  }

  // Its value is minus infinity for a key that the mask hides.
  [[nodiscard]] Estimate score_of(Index batch, Index head, Index i, Index j) const {
    double mask = 0;
    if (call_.masking != Masking::none) {
      const Index at =
          call_.mask.offset(batch, head, i) + (call_.masking == Masking::queries ? 0 : j);
      mask = with_type(call_.mask_dtype, [&](auto type) -> double {
        return widen(static_cast<const decltype(type)*>(call_.mask.data)[at]);
      });
    }
    if (!std::isfinite(mask)) return mask < 0 ? Estimate{mask} : kUnknown;
    Estimate score = dot(row(call_.query, batch, head, i),
                         row(call_.key, batch, head / call_.group_size(), j), call_.scale);
    score.value += mask;
    score.error += 4 * kIn.rounding * std::abs(mask);
    return score;
  }

  // Going back, from the logsumexp that the call is given.
  [[nodiscard]] Estimate weight_of(Index batch, Index head, Index i, Index j) const {
    const Estimate score = score_of(batch, head, i, j);
    const double exponent = score.value - *logsumexp_of(batch, head, i);
    const double highest = exponent + score.error + kExponentialError;
    if (exponent == -INFINITY) return {0, 0, kNegligible};
    if (!(highest < 70)) return kUnknown;
    const double weight = std::exp(exponent);
    return {weight, weight, std::exp(highest) - weight + kNegligible};
  }

  [[nodiscard]] Estimate mean_gradient(Index batch, Index head, Index i) const {
    return dot(row(call_.grad_out, batch, head, i), row(call_.out, batch, head, i), 1);
  }

  [[nodiscard]] Estimate score_gradient(Index batch, Index head, Index i, Index j,
                                        const Estimate& weight, const Estimate& mean) const {
    const Estimate own = dot(row(call_.grad_out, batch, head, i),
                             row(call_.value, batch, head / call_.group_size(), j), 1);
    const double difference = own.value - mean.value;
    const double error = own.error + mean.error;
    return {weight.value * difference, weight.value * (own.size + mean.size),
            weight.error * (std::abs(difference) + error) + weight.value * error + tiny_};
  }

  // Adds `factor` times the chosen columns of a row, which are first multiplied by `by`.
  void add(Sums& sums, const Estimate& factor, const T* from, double by) const {
    const double most = std::abs(factor.value) + factor.error;
    for (std::size_t c = 0; c < sums.size(); ++c) {
      const double given = widen(from[columns_[c]]);
      const double value = by * given;
      if (!((1 + most) * (1 + std::abs(given) + std::abs(value)) < kHugeTerm)) sums[c] = kUnknown;
      sums[c].value += factor.value * value;
      sums[c].size += factor.size * std::abs(value);
      sums[c].error += factor.error * std::abs(value) + tiny_ * (1 + most);
    }
  }

  void add_row(const T* to, const Sums& sums, Index terms) {
    for (std::size_t c = 0; c < sums.size(); ++c) {
      Estimate sum = sums[c];
      sum.error += kIn.error_of_sum(terms) * (sum.size + sum.error);
      spots_.add(to + columns_[c], call_.dtype, sum);
    }
  }

  const Attention& call_;
  Spots& spots_;
  Columns columns_;
  double dot_error_;
  double tiny_;
};

}  // namespace

void add_attention_spots(const Attention& call, Spots& spots) {
  with_type(call.dtype, [&](auto type) {
    Rows<decltype(type)> rows(call, spots);
    for (const auto& [batch, head, i] : spots.pick({call.batch, call.heads, call.queries}, 1, 4)) {
      if (call.backward) {
        rows.add_query_gradient(batch, head, i);
      } else {
        rows.add_output(batch, head, i);
      }
    }
    if (!call.backward) return;
    for (const auto& [batch, head, j] : spots.pick({call.batch, call.kv_heads, call.keys}, 1, 4)) {
      rows.add_key_gradients(batch, head, j);
    }
  });
}

}  // namespace gt
