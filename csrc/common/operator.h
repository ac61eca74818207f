// All that the router and the tuner know of an operator. Each has one description, in a folder of
// its own, and a line in ops/operators.cpp.
#pragma once

#include <memory>
#include <optional>
#include <typeinfo>
#include <vector>

#include "common/backend.h"
#include "common/call.h"
#include "common/spots.h"

namespace gt {

struct Isa;

// A bucket's largest sizes, then whatever else the operator tells apart, and the operator itself.
struct Key {
  Axes high;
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
  Axes low;
};

// The bucket of these sizes alone.
template <class Own>
[[gnu::always_inline]] inline Bucket exact_bucket(const Own& call) {
  return {{call.axes(), 0, Own::kOp}, call.axes()};
}

// Widens the bucket along one axis, to one of 1, 2, 3-4, 5-8 and so on.
[[gnu::always_inline]] inline void widen(Bucket& bucket, int axis) {
  if (bucket.low[axis] <= 2) return;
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

// What the tuner says of a candidate. The daemon adds the verdicts that end a worker.
enum class Verdict : std::uint8_t { ok, unsupported, skipped, wrong, out_of_bounds, leaked };

inline const char* name_of(Verdict verdict) {
  return std::array{"ok", "unsupported", "skipped", "wrong", "out_of_bounds", "leaked"}.at(
      static_cast<int>(verdict));
}

struct Finding {
  Verdict verdict = Verdict::ok;
  std::string detail;

  [[nodiscard]] bool ok() const { return verdict == Verdict::ok; }
};

// What a candidate's outputs must be, and how closely. It shares no code with any kernel.
class Reference {
 public:
  virtual ~Reference() = default;
  // Fills the outputs with NaN, then sets them and the scalars up for the call. It may put inputs
  // of its own in place of the random ones.
  virtual void prepare(Problem& problem, CallKind call) const = 0;
  [[nodiscard]] virtual Finding check(const Problem& problem, CallKind call) const = 0;
};

// An axis along which a smaller problem of the same kind may be cut from a larger one.
struct Cut {
  Index* size;  // where the problem keeps it
  Index unit;
  Index least = 1;
};

// Problems whose outputs, from the plain kernel, have this digest on every processor.
struct OrderSample {
  const char* name;
  std::uint64_t digest;
  std::vector<std::shared_ptr<Problem>> problems{};

  template <class Own>
  void add(const Own& problem) {
    problems.push_back(std::make_shared<Own>(problem));
  }
};

using BackendList = std::vector<std::unique_ptr<Backend>>;

class Operator {
 public:
  virtual ~Operator() = default;

  // The type that its problems really have.
  [[nodiscard]] virtual const std::type_info& type() const = 0;
  [[nodiscard]] virtual std::shared_ptr<Problem> copy(const Problem& problem) const = 0;
  [[nodiscard]] virtual Axes axes_of(const Problem& problem) const = 0;
  [[nodiscard]] virtual double flops(const Problem& problem) const = 0;

  // Nothing for a layout that is not tuned. A `wide` bucket rounds every size.
  [[nodiscard]] virtual std::optional<Bucket> bucket_of(const Problem& call, const Mode& mode,
                                                        bool wide) const = 0;
  // Always, unless a stored problem says its strides.
  [[nodiscard]] virtual bool has_strides_of(const Problem& /*call*/,
                                            const Problem& /*other*/) const {
    return true;
  }
  // A GPU's time cannot be seen from the host, and a guess is enough to rank its misses.
  [[nodiscard]] virtual double guess_gpu_seconds(const Problem& call) const {
    return flops(call) / 5e14;
  }
  // What coarse kernels may gain over our others on this processor, whether or not the problem
  // allows them. It is a rough figure, for advice.
  [[nodiscard]] virtual double gain_at_precision_high(const Problem& /*call*/) const { return 0; }

  // In the order to cut them.
  [[nodiscard]] virtual std::vector<Cut> cuts_of(Problem& problem) const = 0;
  [[nodiscard]] virtual std::vector<Operand> operands_of(Problem& problem) const = 0;
  // Reads the inputs. Later calls may pass other operands with the same values.
  [[nodiscard]] virtual std::unique_ptr<Reference> reference_for(const Problem& problem) const = 0;
  virtual void add_backends(const std::vector<Library>& libraries, BackendList& to) const = 0;

  // For the audit. The first of a kernel's calls with each signature is audited, so that is a hash
  // of all that may send a kernel down another path, except for values.
  [[nodiscard]] virtual std::uint64_t signature_of(const Problem& call) const = 0;
  // Reads the inputs, and none of the outputs.
  virtual void add_spots(const Problem& call, Spots& spots) const = 0;
  [[nodiscard]] virtual std::optional<Overwritten> overwritten(const Problem& /*call*/) const {
    return std::nullopt;
  }

  // The plain kernel stands in for PyTorch's own where a problem is reproducible. It chooses a plan
  // by a fixed rule, and gives the same bits as any other plan. It throws as Kernel::run does.
  virtual void run_plain(const Isa& isa, const Problem& problem, int threads,
                         Scratch& scratch) const = 0;
  [[nodiscard]] virtual std::vector<OrderSample> order_samples() const = 0;
};

// The part of a description that follows from the type of its problems.
template <class Own>
class OperatorFor : public Operator {
 public:
  [[nodiscard]] const std::type_info& type() const final { return typeid(Own); }
  [[nodiscard]] std::shared_ptr<Problem> copy(const Problem& problem) const final {
    return std::make_shared<Own>(as<Own>(problem));
  }
  [[nodiscard]] Axes axes_of(const Problem& problem) const final { return as<Own>(problem).axes(); }
  [[nodiscard]] double flops(const Problem& problem) const final {
    return as<Own>(problem).flops();
  }
};

}  // namespace gt
