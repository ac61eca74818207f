// Attention's reference, in float64, and its tolerance. It checks every element of every output.
//
// Working out every row would cost far more than the race. So the reference brings its own queries,
// mask and output gradients, whose rows repeat with a prime period. Rows that are alike share their
// scores, and differ only in how many keys `causal` lets them see.
//
// An unscaled call has the usual scale and a row that sees nothing. A scaled call has logits of up
// to about 50, the other order of heads and tokens, and a float32 mask. Both masks hide single keys
// and a third of them in one piece, and differ between heads.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <sstream>
#include <utility>

#include "common/memory.h"
#include "common/numbers.h"
#include "ops/attention/description.h"
#include "ops/gemm/int16/bound.h"
#include "ops/sums.h"

namespace gt {
namespace {

constexpr Index kPeriod = 11;
constexpr Index kBlindRow = 5;
constexpr double kLargeScale = 24;
constexpr int kNan = 0xff;  // in every byte, a NaN of every type

using Values = std::vector<double>;

template <class T>
T* row_of(const Heads& of, Index batch, Index head, Index row) {
  return static_cast<T*>(of.data) + of.offset(batch, head, row);
}

void add_times(double* to, double factor, const double* from, Index count) {
  for (Index p = 0; p < count; ++p) to[p] += factor * from[p];
}

// One output, as [batch, heads, rows, cols]. Beyond its own rounding, an element may be off by its
// row's `slack`.
struct Wanted {
  const char* name;
  Heads Attention::* operand;
  DType dtype;
  Index heads, rows, cols;
  std::vector<float> values{}, slack{};

  void set(Index batch, Index head, Index row, const double* to, double allowed) {
    const Index at = (batch * heads + head) * rows + row;
    std::copy_n(to, cols, values.begin() + at * cols);
    slack[at] = static_cast<float>(allowed);
  }

  template <class T>
  [[nodiscard]] Finding compare(const Attention& call, float more_slack) const {
    float relative = 0x1p-22F;
    if (size_of(dtype) == 2) relative += dtype == DType::bfloat16 ? 0x1p-8F : 0x1p-11F;
    const float least = dtype == DType::float16 ? 0x1p-24F : 1e-25F;
    const float largest = dtype == DType::float16 ? 65000 : INFINITY;
    for (Index at = 0; at < call.batch * heads * rows; ++at) {
      const T* found = row_of<T>(call.*operand, at / rows / heads, at / rows % heads, at % rows);
      for (Index p = 0; p < cols; ++p) {
        const float wanted = values[at * cols + p];
        const float allowed =
            slack[at] + (slack[at] > 0 ? more_slack : 0) + relative * std::abs(wanted) + least;
        if (std::abs(widen(found[p]) - wanted) <= allowed || std::abs(wanted) > largest) continue;
        std::ostringstream text;
        text << name << "[" << at / rows / heads << ", " << at / rows % heads << ", " << at % rows
             << ", " << p << "] is " << widen(found[p]) << ", and should be " << wanted;
        return {Verdict::wrong, text.str()};
      }
    }
    return {};
  }
};

// One kind of call: the inputs that the reference brings, and the outputs that must come of them.
class Case {
 public:
  Case(const Attention& given, CallKind kind)
      : call_(given), is_unscaled_(kind == CallKind::unscaled) {
    lay_out(call_, !is_unscaled_);
    call_.scale =
        (is_unscaled_ ? 1 : kLargeScale) / std::sqrt(static_cast<double>(call_.head_size));
    call_.mask_dtype = is_unscaled_ ? call_.dtype : DType::float32;
    // Each head sees the same rows from a little further along.
    const Index longer = 3 * call_.batch + call_.heads + call_.mask_columns();
    call_.mask = {nullptr, 3, 1, call_.masking == Masking::keys ? 0 : longer};
    for (const Operand& operand : attention_operator().operands_of(call_)) {
      if (operand.is_output || operand.address == &call_.key.data ||
          operand.address == &call_.value.data) {
        continue;
      }
      *operand.address =
          own_.emplace_back(operand.bytes, is_unscaled_ ? Flush::end : Flush::start).data();
      if (operand.address == &call_.mask.data) fill_mask(own_.back(), longer);
    }
    list_outputs();
    with_type(call_.dtype, [&](auto type) { work_out<decltype(type)>(); });
    for (const Guarded& input : own_) input.seal();
  }

  // Leaves `call` its keys, its values and its outputs.
  void apply_to(Attention& call) const {
    const Attention given = std::exchange(call, call_);
    call.key.data = given.key.data;
    call.value.data = given.value.data;
    for (const Wanted& each : wanted_) {
      (call.*each.operand).data =
          std::memset((given.*each.operand).data, kNan, each.values.size() * size_of(each.dtype));
    }
  }

  [[nodiscard]] Finding check(const Attention& call) const {
    for (const Wanted& each : wanted_) {
      const Finding finding = with_type(each.dtype, [&](auto type) {
        return each.compare<decltype(type)>(call, call.precision_high ? error_of_int16() : 0);
      });
      if (!finding.ok()) return finding;
    }
    return {};
  }

 private:
  // Eight times the spread of a score's error, and of what rounding weights and values adds.
  [[nodiscard]] float error_of_int16() const {
    const auto size = static_cast<double>(call_.head_size);
    const double of_score =
        call_.scale * int16::usual_step(call_.head_size, false) * std::sqrt(size / 18);
    const auto keys = static_cast<double>(std::min(call_.keys, int16::kMostKeys));
    return static_cast<float>(8 * (of_score + std::sqrt(keys / 36) / int16::kLargestElement) +
                              1 / int16::kLargestValue);
  }

  void fill_mask(const Guarded& memory, Index stride) {
    with_type(call_.mask_dtype, [&](auto type) {
      using T = decltype(type);
      auto* const values = reinterpret_cast<T*>(memory.data());
      const Index count = memory.bytes() / Index{sizeof(T)};
      const Index period = kPeriod * stride;
      for (Index at = 0; at < std::min(count, period); ++at) {
        const Index sixth = at % stride * 6 / stride;
        double value = sixth == 5 ? 0 : noise(at);
        const bool is_blind = is_unscaled_ && at / stride == kBlindRow;
        if (is_blind || sixth == 2 || sixth == 3 || value < -0.8) value = -INFINITY;
        values[at] = narrow<T>(static_cast<Acc<T>>(value));
      }
      for (Index at = period; at < count; ++at) values[at] = values[at - period];
    });
  }

  void list_outputs() {
    const Attention& c = call_;
    wanted_ = {{"out", &Attention::out, c.dtype, c.heads, c.queries, c.head_size},
               {"logsumexp", &Attention::logsumexp, DType::float32, c.heads, c.queries, 1}};
    if (c.backward) {
      wanted_ = {{"grad_query", &Attention::grad_query, c.dtype, c.heads, c.queries, c.head_size},
                 {"grad_key", &Attention::grad_key, c.dtype, c.kv_heads, c.keys, c.head_size},
                 {"grad_value", &Attention::grad_value, c.dtype, c.kv_heads, c.keys, c.head_size}};
    }
    for (Wanted& each : wanted_) {
      each.slack.resize(c.batch * each.heads * each.rows);
      each.values.resize(each.slack.size() * each.cols);
    }
    // Rounding in a score, whose terms come to half the head size, and then in the long sums.
    const auto terms = static_cast<double>(c.keys + c.queries * c.group_size() + c.head_size);
    error_ = 0x1p-24 * (2 * c.scale * static_cast<double>(c.head_size) + 4 * std::sqrt(terms) + 32);
  }

  template <class T>
  void work_out() {
    const Index k = call_.head_size;
    const Index n = call_.keys;
    for (Index group = 0; group < call_.batch * call_.kv_heads; ++group) {
      const Index batch = group / call_.kv_heads;
      const Index kv_head = group % call_.kv_heads;
      for (auto [from, to] : {std::pair{&call_.key, &keys_}, {&call_.value, &values_}}) {
        to->resize(n * k);
        for (Index j = 0; j < n; ++j) {
          const T* const row = row_of<T>(*from, batch, kv_head, j);
          std::transform(row, row + k, to->begin() + j * k, [](T each) { return widen(each); });
        }
      }
      for (Values* each : {&key_grads_, &value_grads_}) each->assign(call_.backward ? n * k : 0, 0);
      attention_paid_.assign(n, 0);
      for (Index head = kv_head * call_.group_size(); head < (kv_head + 1) * call_.group_size();
           ++head) {
        for (Index first = 0; first < std::min(kPeriod, call_.queries); ++first) {
          work_out_rows<T>(batch, head, first);
        }
      }
      for (Index j = 0; call_.backward && j < n; ++j) {
        const double slack = error_ * attention_paid_[j];
        wanted_[1].set(batch, kv_head, j, &key_grads_[j * k], slack * size_of_score_grad());
        wanted_[2].set(batch, kv_head, j, &value_grads_[j * k], slack);
      }
    }
  }

  // For a weight of 1, scale included.
  [[nodiscard]] double size_of_score_grad() const {
    return 2 * call_.scale * std::sqrt(static_cast<double>(call_.head_size));
  }

  // Writes one random row to every kPeriod-th, and returns it.
  template <class T>
  Values repeat(const Heads& to, Index batch, Index head, Index first) {
    Values row(call_.head_size);
    T* const written = row_of<T>(to, batch, head, first);
    for (Index p = 0; p < call_.head_size; ++p) {
      row[p] = widen(written[p] = narrow<T>(static_cast<Acc<T>>(noise(++drawn_))));
    }
    for (Index i = first + kPeriod; i < call_.queries; i += kPeriod) {
      std::copy_n(written, call_.head_size, row_of<T>(to, batch, head, i));
    }
    return row;
  }

  // e^(score - level) for each key, and the level.
  [[nodiscard]] std::pair<Values, double> weights_of(const Values& query, Index batch, Index head,
                                                     Index row) const {
    Values weights(call_.keys);
    with_type(call_.mask_dtype, [&](auto type) {
      for (Index j = 0; call_.masking != Masking::none && j < call_.keys; ++j) {
        const auto* const mask = row_of<decltype(type)>(call_.mask, batch, head, row);
        weights[j] = widen(mask[call_.masking == Masking::queries ? 0 : j]);
      }
    });
    double level = 0;
    for (Index j = 0; j < call_.keys; ++j) {
      weights[j] += call_.scale * dot(query.data(), &keys_[j * call_.head_size], call_.head_size);
      level = std::max(level, weights[j]);
    }
    for (double& weight : weights) weight = std::exp(weight - level);
    return {weights, level};
  }

  // Rows `first`, `first + kPeriod` and so on. Each adds the keys that the last did not see.
  template <class T>
  void work_out_rows(Index batch, Index head, Index first) {
    const Index k = call_.head_size;
    const bool backward = call_.backward;
    const Values query = repeat<T>(call_.query, batch, head, first);
    const Values grad = backward ? repeat<T>(call_.grad_out, batch, head, first) : Values{};
    const auto [weights, level] = weights_of(query, batch, head, first);
    Values of_values(k), of_keys(k), of_graded_keys(k), row(k);
    Values weight_grads(call_.keys), shares(call_.keys), graded_shares(call_.keys);
    double total = 0;
    double squares = 0;
    for (Index i = first, j = 0; i < call_.queries; i += kPeriod) {
      for (; j < (call_.causal ? std::min(i + 1, call_.keys) : call_.keys); ++j) {
        total += weights[j];
        squares += weights[j] * weights[j];
        add_times(of_values.data(), weights[j], &values_[j * k], k);
        if (!backward) continue;
        weight_grads[j] = dot(grad.data(), &values_[j * k], k);
        add_times(of_keys.data(), weights[j], &keys_[j * k], k);
        add_times(of_graded_keys.data(), weights[j] * weight_grads[j], &keys_[j * k], k);
      }
      const double logsumexp = total > 0 ? level + std::log(total) : 0;
      const double inverse = total > 0 ? 1 / total : 0;
      for (Index p = 0; p < k; ++p) row[p] = of_values[p] * inverse;
      if (!backward) {
        // In bfloat16 each weight may be rounded to that type, as PyTorch's own are. Many such
        // errors mostly cancel, and this is about six times their spread.
        const double rounding = std::is_same_v<T, BFloat16>
                                    ? 0x1p-8 * std::min(1.5 * std::sqrt(squares) * inverse, 1.0)
                                    : 0;
        wanted_[0].set(batch, head, i, row.data(), total > 0 ? error_ + rounding : 0);
        wanted_[1].set(batch, head, i, &logsumexp, total > 0 ? error_ : 0);
        continue;
      }
      // These two are inputs now, and count as they are rounded.
      T* const out = row_of<T>(call_.out, batch, head, i);
      for (Index p = 0; p < k; ++p) row[p] = widen(out[p] = narrow<T>(static_cast<Acc<T>>(row[p])));
      const float rounded = *row_of<float>(call_.logsumexp, batch, head, i) = logsumexp;
      const double share = total > 0 ? std::exp(level - rounded) : 0;
      const double mean = dot(grad.data(), row.data(), k);
      for (Index p = 0; p < k; ++p) {
        row[p] = call_.scale * share * (of_graded_keys[p] - mean * of_keys[p]);
      }
      wanted_[0].set(batch, head, i, row.data(), error_ * size_of_score_grad());
      shares[j - 1] += share;
      graded_shares[j - 1] += share * mean;
    }
    // A key is seen by every row whose last key is not before it.
    double share = 0;
    double graded_share = 0;
    for (Index j = call_.keys - 1; backward && j >= 0; --j) {
      share += shares[j];
      graded_share += graded_shares[j];
      attention_paid_[j] += weights[j] * share;
      add_times(&value_grads_[j * k], weights[j] * share, grad.data(), k);
      add_times(&key_grads_[j * k],
                call_.scale * weights[j] * (weight_grads[j] * share - graded_share), query.data(),
                k);
    }
  }

  Attention call_;
  bool is_unscaled_;
  std::deque<Guarded> own_;
  std::vector<Wanted> wanted_;
  double error_ = 0;  // relative to the size of the terms that make up an element
  std::uint64_t drawn_ = 0;
  Values keys_, values_, key_grads_, value_grads_, attention_paid_;  // of the group at hand
};

class AttentionReference final : public Reference {
 public:
  void prepare(Problem& problem, CallKind call) const override {
    Attention& attention = as<Attention>(problem);
    cases_.try_emplace(call, attention, call).first->second.apply_to(attention);
  }
  [[nodiscard]] Finding check(const Problem& problem, CallKind call) const override {
    return cases_.at(call).check(as<Attention>(problem));
  }

 private:
  mutable std::map<CallKind, Case> cases_;  // each is made when it is first needed
};

}  // namespace

std::unique_ptr<Reference> attention_reference() { return std::make_unique<AttentionReference>(); }

}  // namespace gt
