// All that the router and the tuner know of an operator. Each has one description, in a folder of
// its own, and a line in operators.cpp.
#pragma once

#include <memory>
#include <optional>
#include <typeinfo>
#include <vector>

#include "common/call.h"
#include "common/verdict.h"

namespace gt {

// A bucket's largest sizes, then whatever else the operator tells apart, and the operator itself.
struct Key {
  Sizes high;
  Index rest;
  Op op;

  // Makes one of so many `values` part of the rest.
  template <class T>
  void add(T value, Index values) {
    rest = rest * values + static_cast<Index>(value);
  }

  bool operator==(const Key& other) const {
    return high == other.high && rest == other.rest && op == other.op;
  }
};

struct Bucket {
  Key key;
  Sizes low;
};

// Widens the bucket along one axis, to end at a power of two.
[[gnu::always_inline]] inline void widen(Bucket& bucket, int axis) {
  bucket.key.high[axis] = Index{2} << (63 - __builtin_clzll(bucket.low[axis] - 1));
  bucket.low[axis] = bucket.key.high[axis] / 2 + 1;
}

// One tensor of a problem.
struct Operand {
  void** address;  // where the problem keeps it
  Index bytes;     // from its first element to its last; 0 if it is absent
  DType dtype;
  bool is_output;
  double magnitude = 1;  // that the random values of a float input stay within
};

// The two ways a candidate is called: as the problem says, and with other scalars. What else
// differs is up to the operator's reference.
enum class CallKind : std::uint8_t { unscaled, scaled };

// What a candidate's outputs must be, and how closely. It shares no code with any kernel.
class Reference {
 public:
  virtual ~Reference() = default;
  // Fills the outputs with NaN, then sets them and the scalars up for the call. It may put inputs
  // of its own in place of the random ones.
  virtual void prepare(Problem& problem, CallKind call) const = 0;
  [[nodiscard]] virtual Finding check(const Problem& problem, CallKind call) const = 0;
};

class Operator {
 public:
  virtual ~Operator() = default;

  // The type that its problems really have.
  [[nodiscard]] virtual const std::type_info& type() const = 0;
  [[nodiscard]] virtual std::shared_ptr<Problem> copy(const Problem& problem) const = 0;
  [[nodiscard]] virtual double flops(const Problem& problem) const = 0;

  // Nothing for a layout that is not tuned. A `wide` bucket rounds every size.
  [[nodiscard]] virtual std::optional<Bucket> bucket_of(const Problem& call, const Mode& mode,
                                                        bool wide) const = 0;
  [[nodiscard]] virtual bool has_strides_of(const Problem& call, const Problem& other) const = 0;
  // A GPU's time cannot be seen from the host, and a guess is enough to rank its misses.
  [[nodiscard]] virtual double guess_gpu_seconds(const Problem& call) const = 0;
  // That a smaller problem of the same kind must keep.
  [[nodiscard]] virtual Index fewest_rows(const Problem& /*problem*/) const { return 1; }

  [[nodiscard]] virtual std::vector<Operand> operands_of(Problem& problem) const = 0;
  // Reads the inputs. Later calls may pass other operands with the same values.
  [[nodiscard]] virtual std::unique_ptr<Reference> reference_for(const Problem& problem) const = 0;
};

}  // namespace gt
