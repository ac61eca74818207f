#include "routing/trial.h"

#include <algorithm>

namespace gt {
namespace {

// Of the process's time. A challenger's first pair may overshoot, and the promise is 2%.
constexpr double kPromisingShare = 0.018;
constexpr double kOtherShare = 0.012;
// Of a shape's own time, for running the default beside a winner.
constexpr double kWatchShare = 0.005;
// However long a program has run, a watch never makes a call take over twice as long, plus this.
constexpr double kLongestStallSeconds = 0.1;
constexpr int kLeastCallsBetweenWatches = 50;
constexpr double kLeastSecondsBetweenWatches = 0.1;
constexpr std::size_t kEnoughPairs = 4;  // for a speed-up to go by

// Knuth's 64-bit linear congruential generator, whose top bit is its best.
bool toss(std::uint64_t& coin) {
  coin = coin * 6364136223846793005U + 1442695040888963407U;
  return (coin >> 63U) != 0;
}

}  // namespace

double Allowance::left(double now, bool promising) const {
  return (promising ? kPromisingShare : kOtherShare) * (now - started_) - spent();
}

void Trial::Recent::scale(double factor) {
  for (float& value : values_) value *= static_cast<float>(factor);
}

double Trial::Recent::median() const {
  auto sorted = values_;
  const std::size_t count = std::min(count_, sorted.size());
  std::sort(sorted.begin(), sorted.begin() + count);
  return (sorted[(count - 1) / 2] + sorted[count / 2]) / 2;
}

Trial::Trial(int contestants, const Findings& start, double margin, Allowance& allowance,
             std::uint32_t seed)
    : contestants_(contestants),
      margin_(margin),
      allowance_(allowance),
      state_(start.in_use),
      judged_(start.in_use),
      calls_to_skip_(is_watching() ? kLeastCallsBetweenWatches : 0),
      speedup_(start.speedup),
      default_cost_(start.default_cost),
      judge_(is_watching() ? 1 : margin),
      coin_(seed) {}

bool Trial::may_change() const {
  const int state = state_;
  return (state & kStopped) == 0 && (state != 0 || !is_watching());
}

Findings Trial::findings() const { return {in_use(), judged_, speedup_, default_cost_, pairs_}; }

bool Trial::is_due() {
  // Threads may lose each other's counts, which only delays a watch.
  const int left = calls_to_skip_.load(std::memory_order_relaxed);
  if (left > 0) calls_to_skip_.store(left - 1, std::memory_order_relaxed);
  return left <= 0;
}

bool Trial::can_afford_challenger(double now, double flops) const {
  const double left = allowance_.left(now, in_use() == 0 || judge_.is_ahead());
  const double usual = (in_use() == 0 ? default_cost_ : in_use_cost_) * flops;
  // An untried candidate is taken to be as fast as the one in use.
  if (!is_watching())
    return (best_gain_ > 0 ? std::max(usual / best_gain_ - usual, 0.0) : 0) <= left;
  // A busy machine slows both down, so a slow call of the winner does not make the default cheap.
  // Only the default's own wins do.
  const double by_ratio = judge_.is_ahead() ? 0 : usual * speedup_;
  const double extra = std::max({default_cost_ * flops, by_ratio, usual}) - usual;
  const double shapes_left = std::max(kWatchShare * ran_seconds_ - watch_seconds_, 0.0);
  return extra <= std::min({left, shapes_left, usual + kLongestStallSeconds});
}

std::optional<int> Trial::begin(double now, double flops) {
  if (busy_.exchange(true)) return std::nullopt;
  bool goes = may_change();
  // A pair's second call may be far larger than its first.
  if (goes && first_cost_ && challenger_runs_ && !can_afford_challenger(now, flops)) {
    first_cost_.reset();
  }
  if (goes && !first_cost_) {
    if (rest_until_ == 0 && is_watching()) rest_until_ = now + kLeastSecondsBetweenWatches;
    goes = now >= rest_until_ && can_afford_challenger(now, flops);
    if (goes) challenger_runs_ = toss(coin_);
    // The coin keeps it from always landing on the same one of a model's layers.
    if (!goes && is_watching()) calls_to_skip_ = kLeastCallsBetweenWatches + (toss(coin_) ? 1 : 0);
  }
  if (goes) return challenger_runs_ ? challenger() : in_use();
  busy_ = false;
  return std::nullopt;
}

void Trial::end(double now, std::optional<double> seconds, double flops) {
  if (!seconds) {
    first_cost_.reset();
    // It counts against a challenger, so that every trial ends.
    if (challenger_runs_ && !is_watching()) challenge(1, 2);
    busy_ = false;
    return;
  }
  // Seconds for each operation, so that a bucket's different sizes compare.
  const double cost = std::max(*seconds, 1e-9) / flops;
  if ((challenger_runs_ ? challenger() : in_use()) == 0) default_cost_ = cost;
  if (!first_cost_) {
    first_cost_ = cost;
    first_flops_ = flops;
    challenger_runs_ = !challenger_runs_;
  } else {
    const double used = challenger_runs_ ? *first_cost_ : cost;
    const double challenging = challenger_runs_ ? cost : *first_cost_;
    const double extra =
        std::max(challenging - used, 0.0) * (challenger_runs_ ? flops : first_flops_);
    allowance_.charge(extra);
    first_cost_.reset();
    ++pairs_;
    if (is_watching()) {
      watch_seconds_ += extra;
      watch(now, used, challenging);
    } else {
      challenge(used, challenging);
    }
  }
  busy_ = false;
}

void Trial::challenge(double in_use_cost, double challenger_cost) {
  gains_.add(in_use_cost / challenger_cost);
  best_gain_ = std::max(best_gain_, in_use_cost / challenger_cost);
  const Judge::Ruling ruling = judge_.add(in_use_cost, challenger_cost);
  if (ruling == Judge::Ruling::open) return;
  const bool over_default = in_use() == 0;
  if (ruling == Judge::Ruling::wins && put_in_use(challenger())) {
    if (over_default) {
      speedups_ = gains_;
      is_measured_ = true;
    } else {
      speedups_.scale(gains_.median());
    }
    speedup_ = (over_default ? 1 : speedup_.load()) * gains_.median();
  }
  gains_ = {};
  best_gain_ = 0;
  ++judged_;
  judge_ = Judge(is_watching() ? 1 : margin_);
}

void Trial::watch(double now, double in_use_cost, double default_cost) {
  speedups_.add(default_cost / in_use_cost);
  const bool is_known = speedups_.count() >= kEnoughPairs;
  if (is_known) {
    speedup_ = speedups_.median();
    is_measured_ = true;
  }
  const Judge::Ruling ruling = judge_.add(in_use_cost, default_cost);
  if (ruling == Judge::Ruling::wins && put_in_use(0)) speedup_ = 1;
  if (ruling == Judge::Ruling::open && judge_.is_ahead()) return;
  judge_ = Judge(1);
  if (!is_known) return;
  rest_until_ = now + kLeastSecondsBetweenWatches;
  calls_to_skip_ = static_cast<int>(
      std::clamp<double>((speedup_ - 1) / kWatchShare, kLeastCallsBetweenWatches, 1e6));
}

bool Trial::put_in_use(int contestant) {
  int running = in_use();
  return state_.compare_exchange_strong(running, contestant);
}

void Trial::ran(int contestant, double seconds, double flops) {
  if (contestant != in_use()) return;
  // Threads may lose each other's seconds, which only delays a watch.
  constexpr auto kRelaxed = std::memory_order_relaxed;
  ran_seconds_.store(ran_seconds_.load(kRelaxed) + seconds, kRelaxed);
  in_use_cost_.store(seconds / flops, kRelaxed);
}

double Trial::saved_by(int contestant, double seconds, double flops) const {
  // A ratio holds while the machine's load changes, but only a watch keeps it true.
  if (is_measured_ && state_ == contestant) return seconds * (speedup_ - 1);
  if (in_use() != 0 && in_use() != contestant) return seconds * (speedup_ - 1);
  const double default_cost = default_cost_;
  return default_cost > 0 ? default_cost * flops - seconds : 0;
}

}  // namespace gt
