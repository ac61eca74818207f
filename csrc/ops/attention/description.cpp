#include "ops/attention/description.h"

#include "ops/attention/attend.h"

namespace gt {
namespace {

constexpr Index kAlikeKeys = 128;

class AttentionOperator final : public OperatorFor<Attention> {
 public:
  // The batch, the queries and the keys are rounded. One query has a single bucket for any number
  // of keys, so that a growing cache never leaves it.
  [[nodiscard]] std::optional<Bucket> bucket_of(const Problem& problem, const Mode& mode,
                                                bool /*wide*/) const override {
    const Attention& call = as<Attention>(problem);
    Bucket bucket = exact_bucket(call);
    for (const int axis : {Attention::kBatch, Attention::kQueries, Attention::kKeys})
      widen(bucket, axis);
    if (call.queries == 1) {
      bucket.low[Attention::kKeys] = 1;
      bucket.key.high[Attention::kKeys] = kMostTokens;
    }
    Key& key = bucket.key;
    key.rest = mode.threads;
    for (const Index heads : {call.heads, call.kv_heads}) key.add(heads - 1, kMostHeads);
    for (const bool flag :
         {call.causal, call.backward, mode.onednn, mode.reproducible, mode.precision_high})
      key.add(flag, 2);
    key.add(call.masking, 4);
    key.add(call.dtype, 4);
    key.add(mode.precision, 4);
    return bucket;
  }

  [[nodiscard]] std::vector<Cut> cuts_of(Problem& problem) const override {
    Attention& call = as<Attention>(problem);
    return {{&call.batch, 1}, {&call.queries, 16}, {&call.keys, 16}};
  }

  // In the order of Attention's fields.
  [[nodiscard]] std::vector<Operand> operands_of(Problem& problem) const override {
    Attention& call = as<Attention>(problem);
    std::vector<Operand> operands;
    const auto add = [&](Heads& of, Index heads, Index rows, Index cols, DType dtype,
                         bool written) {
      const bool is_empty = call.batch * rows * cols == 0;
      const Index elements = is_empty ? 0 : of.offset(call.batch - 1, heads - 1, rows - 1) + cols;
      operands.push_back({&of.data, elements * size_of(dtype), dtype, written});
    };
    const auto add_queries = [&](Heads& of, bool written) {
      add(of, call.heads, call.queries, call.head_size, call.dtype, written);
    };
    const auto add_keys = [&](Heads& of, bool written) {
      add(of, call.kv_heads, call.keys, call.head_size, call.dtype, written);
    };
    add_queries(call.query, false);
    add_keys(call.key, false);
    add_keys(call.value, false);
    add(call.mask, call.heads, call.queries, call.mask_columns(), call.mask_dtype, false);
    add_queries(call.out, !call.backward);
    add(call.logsumexp, call.heads, call.queries, 1, DType::float32, !call.backward);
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

  void add_backends(const std::vector<Library>& /*libraries*/, BackendList& to) const override {
    to.push_back(attention_backend());
  }

  // A cache has a new length for every token, and even one row of it is costly to audit. So lengths
  // are alike if they have the same power of two, and leave the same last block.
  [[nodiscard]] std::uint64_t signature_of(const Problem& problem) const override {
    const Attention& call = as<Attention>(problem);
    return hash_of(call.batch, call.queries, __builtin_clzll(call.keys), call.keys % kAlikeKeys,
                   call.head_size, call.heads, call.kv_heads, call.causal, call.backward,
                   call.masking, call.dtype);
  }

  void add_spots(const Problem& call, Spots& spots) const override {
    add_attention_spots(as<Attention>(call), spots);
  }

  void run_plain(const Isa& isa, const Problem& problem, int threads,
                 Scratch& scratch) const override {
    const attention::Plan plan{true, kCommonWidth, 384};
    if (!attention::forward(isa, plan, as<Attention>(problem), threads, scratch)) throw NotFinite();
  }

  [[nodiscard]] std::vector<OrderSample> order_samples() const override {
    OrderSample sample{"attention", 0xf8a01c2ae1c0f8e1U};
    for (const DType dtype : {DType::float32, DType::bfloat16, DType::float16}) {
      for (const Index queries : {1, 9, 140}) {
        Attention call{{dtype}, 1, queries, 150, queries == 9 ? 19 : 32, 4, 2, queries > 9};
        call.masking = queries == 9 ? Masking::full : Masking::none;
        call.mask_dtype = dtype;
        lay_out(call, false);
        sample.add(call);
      }
    }
    return {sample};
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
    place(*each, call.heads, call.queries, call.head_size);
  }
  for (Heads* each : {&call.key, &call.value, &call.grad_key, &call.grad_value}) {
    place(*each, call.kv_heads, call.keys, call.head_size);
  }
  place(call.logsumexp, call.heads, call.queries, 1);
  call.mask = {call.mask.data, 0, 0, call.masking == Masking::keys ? 0 : call.mask_columns()};
}

}  // namespace gt
