#include "tuner/cpu_bench.h"

#include <algorithm>
#include <cmath>
#include <mutex>
#include <utility>

#include "common/parallel.h"
#include "common/scratch.h"
#include "tuner/order_check.h"
#include "tuner/signals.h"

namespace gt {
namespace {

constexpr double kSampleSeconds = 4e-4;  // short calls are timed several at once
constexpr double kWarmedSeconds = 2e-3;  // of the longest call that gets one to warm up
constexpr double kDisturbedShare = 0.05;

// Over the life of the process, so that a late crash can be repeated with as many calls.
Index count_calls(const std::string& name, Index more) {
  static std::mutex mutex;
  static std::map<std::string, Index> calls;
  const std::scoped_lock lock(mutex);
  return calls[name] += more;
}

void wake_threads(int threads) {
  parallel(threads, threads, [](Index /*task*/) { asm volatile(""); });
}

}  // namespace

CpuBench::CpuBench(const Problem& layout, const CpuSetup& setup, Baseline* baseline, Marker& marker)
    : layout_(operator_of(layout).copy(layout)),
      setup_(setup),
      backends_(setup.libraries),
      baseline_(baseline),
      marker_(marker) {
  install_signal_handlers();
  if (baseline_ != nullptr) baseline_->set_threads(setup_.threads);
  if (layout.reproducible) entries_[kDefault].kernel = plain_kernel();
}

const Operands& CpuBench::operands(Flush flush) {
  marker_.announce("operands");
  return operands_.try_emplace(flush, *layout_, flush).first->second;
}

Baseline& CpuBench::baseline() {
  if (baseline_ == nullptr) throw std::logic_error("this bench can only verify");
  return *baseline_;
}

void CpuBench::announce(const char* phase, const std::string& name, Index calls) {
  marker_.obey();
  marker_.announce(phase, name, traits(name).origin == Origin::user ? count_calls(name, calls) : 0);
}

Finding CpuBench::verify(const std::string& name) {
  const Finding finding = check(name, 0);
  return finding.ok() ? check(name, 1) : finding;
}

// Four turns take both kinds of call to both guards.
Finding CpuBench::check(const std::string& name, Index turn) {
  Entry& entry = entries_[name];
  if (!entry.kernel) {
    announce("load", name, 0);
    try {
      entry.kernel = backends_.prepare(name);
    } catch (const std::runtime_error& error) {
      return {Verdict::unsupported, error.what()};
    }
  }
  if (!entry.kernel->supports(*layout_)) return {Verdict::unsupported, ""};

  const CallKind call = (turn + turn / 2) % 2 == 0 ? CallKind::unscaled : CallKind::scaled;
  if (layout_->reproducible && name != kDefault && plain_digests_.count(call) == 0) {
    const Finding finding = check(kDefault, turn);
    if (!finding.ok()) throw std::runtime_error("the plain kernel is wrong: " + finding.detail);
  }
  const Operands& on = operands(turn % 2 == 0 ? Flush::end : Flush::start);
  marker_.announce("reference");
  if (!reference_) reference_ = operator_of(*layout_).reference_for(on.problem());
  const std::shared_ptr<Problem> problem = operator_of(*layout_).copy(on.problem());
  reference_->prepare(*problem, call);
  problem->precision_high = entry.kernel->is_coarse();  // which the tolerance goes by
  GuardedScratch scratch(on.flush());
  announce("verify", name, 1);
  const double start = now();
  bool gave_up = false;
  try {
    entry.kernel->run(*problem, setup_.threads, scratch);
  } catch (const NotFinite&) {
    gave_up = true;
  }
  entry.seconds = now() - start;
  announce("compare", name, 0);

  const Violations violations = take_violations();
  Finding finding;
  if (violations.out_of_bounds || !on.slack_is_untouched()) {
    finding = {Verdict::out_of_bounds, "it read or wrote outside an operand"};
  } else if (violations.wrote_input) {
    finding = {Verdict::wrong, "it wrote to an input"};
  } else if (gave_up) {
    finding = {Verdict::wrong, "it made an infinity or a NaN out of ordinary values"};
  } else {
    return compare(*problem, call);
  }
  // A guard is open, or the values are no longer the reference's.
  rotation_.reset();
  bound_ = false;
  operands_.clear();
  return finding;
}

// The plain kernel is checked first, and so leaves the digest that all others must match.
Finding CpuBench::compare(Problem& problem, CallKind call) {
  const std::uint64_t digest = problem.reproducible ? digest_of_outputs(problem) : 0;
  Finding finding = reference_->check(problem, call);
  if (!finding.ok() || plain_digests_.try_emplace(call, digest).first->second == digest)
    return finding;
  return {Verdict::wrong, "its bits differ from the plain kernel's"};
}

Sample CpuBench::time(const std::string& name) {
  if (!bound_) {
    const Operands& source = operands(Flush::start);
    if (!rotation_)
      rotation_ = std::make_unique<Rotation>(source, setup_.rotation_bytes,
                                             provisional_ ? 1 : setup_.threads);
    baseline().bind(rotation_->copy(0), rotation_->copies(), rotation_->stride());
    bound_ = true;
  }
  const int threads = provisional_ ? 1 : setup_.threads;
  const bool own_threads = traits(name).has_own_threads;
  Entry& entry = entries_[name];
  const auto call = [&] {
    const Index copy = rotation_->next();
    if (!entry.kernel) return baseline().call(copy);
    baseline().call_empty(copy);
    SharedScratch scratch(setup_.threads, OverCap::free_afterwards);
    entry.kernel->run(rotation_->copy(copy), threads, scratch);
    // In a model torch's threads run next, and a library's own threads may be in their way.
    if (own_threads) wake_threads(threads);
  };
  const auto calls = static_cast<Index>(
      entry.seconds == 0 ? 1 : std::clamp(std::ceil(kSampleSeconds / entry.seconds), 1.0, 64.0));
  announce("time", name, calls + 1);
  wake_threads(threads);
  if (!contention_) contention_ = std::make_unique<Contention>();
  // A kernel's first call after another's finds its code and working memory out of the cache, and
  // takes up to half as long again. In a program, most calls of a shape follow one of their own
  // kind.
  const bool follows_another = std::exchange(last_timed_, name) != name;
  if (calls > 1 || (follows_another && entry.seconds > 0 && entry.seconds < kWarmedSeconds)) call();

  contention_->longest_wait();
  const double start = clock();
  for (Index repeat = 0; repeat < calls; ++repeat) call();
  const double elapsed = std::max(clock() - start, 1e-9);
  // A library whose own threads crowd the cores waits for itself, and that is part of its cost.
  // The more threads there are, the later the last of them is woken, even on an idle machine.
  const double share = std::min(kDisturbedShare * std::sqrt(std::max(threads / 2.0, 1.0)), 0.3);
  const bool disturbed =
      !provisional_ && !own_threads && contention_->longest_wait() > share * elapsed;
  const double seconds = elapsed / static_cast<double>(calls);
  if (!disturbed || entry.seconds == 0) entry.seconds = seconds;
  return {seconds, disturbed};
}

std::pair<double, double> CpuBench::time_part_of_default(double share) {
  if (layout_->reproducible) return {0, 1};  // the plain kernel is never that slow
  const Operator& op = operator_of(*layout_);
  const std::shared_ptr<Problem> part = part_of(operands(Flush::start).problem(), share);
  announce("time", kDefault, 1);
  bound_ = false;
  baseline().bind(*part, 1, 0);
  // The calling thread's processor time is a lower bound that contention cannot inflate much.
  const double start = thread_seconds();
  baseline().call(0);
  return {thread_seconds() - start, op.flops(*part) / op.flops(*layout_)};
}

bool CpuBench::time_provisionally() {
  provisional_ = true;
  baseline().set_threads(1);
  return true;
}

}  // namespace gt
