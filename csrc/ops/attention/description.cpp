#include "ops/attention/description.h"

#include "ops/attention/reference.h"

namespace gt {
namespace {

class AttentionOperator final : public Operator {
 public:
  [[nodiscard]] const std::type_info& type() const override { return typeid(Attention); }
  [[nodiscard]] std::shared_ptr<Problem> copy(const Problem& problem) const override {
    return std::make_shared<Attention>(as_attention(problem));
  }
  [[nodiscard]] double flops(const Problem& problem) const override {
    return as_attention(problem).flops();
  }

  // The batch, the queries and the keys are rounded. One query has a single bucket for any number
  // of keys, so that a growing cache never leaves it.
  [[nodiscard]] std::optional<Bucket> bucket_of(const Problem& problem, const Mode& mode,
                                                bool /*wide*/) const override {
    const Attention& call = as_attention(problem);
    Bucket bucket{{call.sizes(), 0, Op::attention}, call.sizes()};
    for (int axis = 0; axis < 3; ++axis) {
      if (bucket.low[axis] > 2) widen(bucket, axis);
    }
    if (call.m == 1) bucket.low[2] = 1, bucket.key.high[2] = kMostTokens;
    Key& key = bucket.key;
    key.rest = mode.threads;
    for (const Index heads : {call.heads, call.kv_heads}) key.add(heads - 1, kMostHeads);
    for (const bool flag : {call.causal, call.backward, mode.onednn, mode.reproducible})
      key.add(flag, 2);
    key.add(call.masking, 4);
    key.add(call.dtype, 4);
    key.add(mode.precision, 4);
    return bucket;
  }

  // A problem does not say its strides: the kernels take any.
  [[nodiscard]] bool has_strides_of(const Problem& /*call*/,
                                    const Problem& /*other*/) const override {
    return true;
  }

  [[nodiscard]] double guess_gpu_seconds(const Problem& call) const override {
    return flops(call) / 5e14;
  }

  // In the order of Attention's fields.
  [[nodiscard]] std::vector<Operand> operands_of(Problem& problem) const override {
    Attention& call = as_attention(problem);
    std::vector<Operand> operands;
    const auto add = [&](Heads& of, Index heads, Index rows, Index cols, DType dtype,
                         bool written) {
      const bool is_empty = call.batch * rows * cols == 0;
      const Index elements = is_empty ? 0 : of.offset(call.batch - 1, heads - 1, rows - 1) + cols;
      operands.push_back({&of.data, elements * size_of(dtype), dtype, written});
    };
    const auto add_queries = [&](Heads& of, bool written) {
      add(of, call.heads, call.m, call.k, call.dtype, written);
    };
    const auto add_keys = [&](Heads& of, bool written) {
      add(of, call.kv_heads, call.n, call.k, call.dtype, written);
    };
    add_queries(call.query, false);
    add_keys(call.key, false);
    add_keys(call.value, false);
    add(call.mask, call.heads, call.m, call.mask_columns(), call.mask_dtype, false);
    add_queries(call.out, !call.backward);
    add(call.logsumexp, call.heads, call.m, 1, DType::float32, !call.backward);
    if (!call.backward) return operands;
    add_queries(call.grad_out, false);
    add_queries(call.grad_query, true);
    add_keys(call.grad_key, true);
    add_keys(call.grad_value, true);
    return operands;
  }

  [[nodiscard]] std::unique_ptr<Reference> reference_for(
      const Problem& /*problem*/) const override {
    return attention_reference();
  }
};

}  // namespace

const Operator& attention_operator() {
  static const auto& description = *new AttentionOperator;  // a call may come during the exit
  return description;
}

void lay_out(Attention& call, bool by_token) {
  const auto place = [&](Heads& of, Index heads, Index rows, Index cols) {
    of = {of.data, heads * rows * cols, by_token ? cols : rows * cols,
          by_token ? heads * cols : cols};
  };
  for (Heads* each : {&call.query, &call.out, &call.grad_out, &call.grad_query}) {
    place(*each, call.heads, call.m, call.k);
  }
  for (Heads* each : {&call.key, &call.value, &call.grad_key, &call.grad_value}) {
    place(*each, call.kv_heads, call.n, call.k);
  }
  place(call.logsumexp, call.heads, call.m, 1);
  call.mask = {call.mask.data, 0, 0, call.masking == Masking::keys ? 0 : call.mask_columns()};
}

}  // namespace gt
