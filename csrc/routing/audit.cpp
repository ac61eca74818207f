#include "routing/audit.h"

#include <algorithm>
#include <cstring>

#include "common/marker.h"

namespace gt {
namespace {

constexpr auto kRelaxed = std::memory_order_relaxed;
// Of the process's time. The promise is 0.3%, and an audit also disturbs the caches.
constexpr double kShare = 0.002;
// How much of the program's time may be saved up for audits, or spent ahead on thorough first ones.
constexpr double kSlackSeconds = 1;
// Once there is time for a sample, a call this large is taken for sure. A smaller one is as likely
// as its work is large, so that samples follow the work and not a model's order of layers.
constexpr double kSureFlops = 2e9;
constexpr double kLeastChance = 1.0 / 64;

// Which kernels have passed at which sizes. Once it is full, new sizes are left to the sample.
class Passed {
 public:
  // The place that has `signature`, or else a free one for it. Null if there is neither.
  std::atomic<std::uint32_t>* place_of(std::uint64_t signature) {
    for (std::size_t step = 0; step < kMostSteps; ++step) {
      auto& place = places_[((signature >> 40U) + step) % places_.size()];
      const std::uint32_t held = place.load(kRelaxed);
      if (held == 0 || held == mark_of(signature)) return &place;
    }
    return nullptr;
  }

  static std::uint32_t mark_of(std::uint64_t signature) {
    return static_cast<std::uint32_t>(signature >> 8U) | 1U;
  }

 private:
  static constexpr std::size_t kMostSteps = 16;
  std::array<std::atomic<std::uint32_t>, 1U << 18U> places_;  // untouched pages cost nothing
};

struct Found {
  WrongOutput wrong;
  const Found* earlier;
};

// None of these has a destructor: a call may come while the process exits.
Passed passed;
std::atomic<const Found*> latest_found{nullptr};
// Every tuned call reads this, so it shares its cache line with nothing that changes more often.
alignas(kCacheLine) std::atomic<double> paid_until{0};
alignas(kCacheLine) std::atomic<Index> audited_calls{0};
std::atomic<Index> audited_ns{0};
std::atomic<double> largest_error{0};

template <class Change>
void update(std::atomic<double>& value, const Change& change) {
  double before = value.load(kRelaxed);
  while (!value.compare_exchange_weak(before, change(before), kRelaxed)) {
  }
}

// The audit's own part of one call, which is paid for however the call ends.
class Bill {
 public:
  explicit Bill(double start) : start_(start) {}
  Bill(const Bill&) = delete;
  Bill& operator=(const Bill&) = delete;
  ~Bill() {
    audited_ns += static_cast<Index>(seconds_ * 1e9);
    update(paid_until, [&](double until) {
      return std::max(until, start_ - kSlackSeconds) + seconds_ / kShare;
    });
  }

  template <class Work>
  auto add(const Work& work) {
    const double begin = now();
    auto result = work();
    seconds_ += now() - begin;
    return result;
  }

  [[nodiscard]] double seconds() const { return seconds_; }

 private:
  double start_;
  double seconds_ = 0;
};

// What a call's outputs must be. It is worked out before the call, which may overwrite an input.
class Expectation {
 public:
  // Throws std::bad_alloc.
  Expectation(const Problem& call, const Spots& fresh)
      : call_(call),
        fresh_(fresh),
        spots_(fresh),
        overwritten_(operator_of(call).overwritten(call)) {
    operator_of(call).add_spots(call, spots_);
    if (!overwritten_) return;
    auto& [view, batch, rows, cols, dtype] = *overwritten_;
    if (view.row == 1 && view.col != 1) {
      view = view.transposed();
      std::swap(rows, cols);
    }
    kept_.reserve(batch * rows * cols * size_of(dtype));
    each_run([&](const char* run, Index bytes) { kept_.insert(kept_.end(), run, run + bytes); });
  }

  [[nodiscard]] bool is_met() const {
    double largest = 0;
    for (const Spot& spot : spots_.all()) {
      if (!spot.is_right()) return false;
      largest = std::max(largest, spot.error());
    }
    if (largest > largest_error.load(kRelaxed)) {
      update(largest_error, [&](double so_far) { return std::max(so_far, largest); });
    }
    return true;
  }

  void restore_inputs() const {
    const char* from = kept_.data();
    each_run([&](char* run, Index bytes) {
      std::memcpy(run, from, bytes);
      from += bytes;
    });
  }

  // As in Hogwild training, where other threads or processes write the weights at any time.
  [[nodiscard]] bool have_inputs_changed() const {
    Spots again = fresh_;
    operator_of(call_).add_spots(call_, again);
    const auto is_same = [](const Spot& a, const Spot& b) {
      return bits_as<std::array<Index, 3>>(a.wanted) == bits_as<std::array<Index, 3>>(b.wanted);
    };
    return !std::equal(again.all().begin(), again.all().end(), spots_.all().begin(),
                       spots_.all().end(), is_same);
  }

 private:
  // The contiguous pieces of the overwritten input. What lies between them is not the call's.
  template <class Body>
  void each_run(const Body& body) const {
    if (!overwritten_) return;
    const auto& [view, batch, rows, cols, dtype] = *overwritten_;
    const Index length = view.col == 1 ? cols : 1;
    for (Index row = 0; row < batch * rows; ++row) {
      for (Index j = 0; j < cols; j += length) {
        body(static_cast<char*>(view.from(dtype, row / rows, row % rows, j).data),
             length * size_of(dtype));
      }
    }
  }

  const Problem& call_;
  Spots fresh_;
  Spots spots_;
  std::optional<Overwritten> overwritten_;
  std::vector<char> kept_;
};

void record(const CpuKernel& kernel, const Problem& call, const Mode& mode) {
  if (kernel.was_wrong.exchange(true)) return;
  auto* const found = new Found{{kernel.name, operator_of(call).copy(call), mode}, latest_found};
  while (!latest_found.compare_exchange_weak(found->earlier, found)) {
  }
  if (const auto tell = on_wrong_output.load()) tell();
}

// Nothing if there is no memory for it, which is no reason to change the call's kernel.
std::optional<Expectation> expect(const Problem& call, const Spots& fresh) {
  try {
    return Expectation(call, fresh);
  } catch (const std::bad_alloc&) {
    return std::nullopt;
  }
}

[[gnu::noinline]] Audited audit(const CpuKernel& kernel, const Problem& call, const Mode& mode,
                                Scratch& scratch, double start, const Spots& fresh) {
  Bill bill(start);
  const auto expected = bill.add([&] { return expect(call, fresh); });
  kernel.code->run(call, mode.threads, scratch);
  if (!expected) return {true, bill.seconds()};
  ++audited_calls;
  if (bill.add([&] { return expected->is_met(); })) return {true, bill.seconds()};
  expected->restore_inputs();
  if (bill.add([&] { return expected->have_inputs_changed(); })) {
    scratch.release();
    kernel.code->run(call, mode.threads, scratch);
    return {true, bill.seconds()};
  }
  record(kernel, call, mode);
  return {false, bill.seconds()};
}

}  // namespace

Audited run_audited(const CpuKernel& kernel, const Problem& call, const Mode& mode,
                    Scratch& scratch, double start) {
  const Operator& op = operator_of(call);
  const std::uint64_t signature =
      hash_of(op.signature_of(call), reinterpret_cast<std::uintptr_t>(&kernel), mode.threads, 0);
  auto* const place = passed.place_of(signature);
  const bool is_first = place != nullptr && place->load(kRelaxed) != Passed::mark_of(signature);
  // Only the plain kernel runs again after it was wrong.
  const bool is_demanded = audits_every_call.load(kRelaxed) || kernel.was_wrong.load(kRelaxed);
  const double debt = paid_until.load(kRelaxed) - start;
  const auto seed = bits_as<std::uint64_t>(start);
  const auto is_sampled = [&] {
    return std::abs(noise(seed)) < std::max(op.flops(call) / kSureFlops, kLeastChance);
  };
  if (!is_first && !is_demanded && !(debt <= 0 && is_sampled())) {
    kernel.code->run(call, mode.threads, scratch);
    return {};
  }
  const Spots fresh(hash_of(seed, signature), is_demanded || debt < kSlackSeconds,
                    kernel.code->is_coarse());
  const Audited outcome = audit(kernel, call, mode, scratch, start, fresh);
  // Two threads may take one place, which only repeats an audit.
  if (is_first && outcome.is_right) place->store(Passed::mark_of(signature), kRelaxed);
  return outcome;
}

std::vector<WrongOutput> wrong_outputs() {
  std::vector<WrongOutput> all;
  for (const Found* each = latest_found; each != nullptr; each = each->earlier) {
    all.insert(all.begin(), each->wrong);
  }
  return all;
}

AuditTotals audit_totals() {
  return {audited_calls, static_cast<double>(audited_ns) * 1e-9, largest_error};
}

void reset_audit_totals() {
  audited_calls = audited_ns = 0;
  largest_error = 0;
}

}  // namespace gt
