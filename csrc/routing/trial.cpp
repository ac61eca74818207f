#include "routing/trial.h"

#include <algorithm>
#include <cmath>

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
constexpr int kMostColdTurns = 4;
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

double Trial::Recent::low() const {
  // By the sign test: the lowest of 5, the second of 8, the third of 11 and the fourth of 14.
  const std::size_t count = std::min(count_, values_.size());
  if (count < 5) return 0;
  auto sorted = values_;
  std::sort(sorted.begin(), sorted.begin() + count);
  return sorted[(count - 5) / 3];
}

Trial::Trial(int contestants, const Findings& start, double margin, Allowance& allowance,
             std::unique_ptr<Timer> timer, std::uint32_t seed)
    : contestants_(contestants),
      margin_(margin),
      allowance_(allowance),
      timer_(std::move(timer)),
      state_(start.in_use),
      judged_(start.in_use),
      calls_to_skip_(is_watching() ? kLeastCallsBetweenWatches : 0),
      speedup_(start.speedup),
      default_cost_(start.default_cost.value_or(0)),
      in_use_cost_(default_cost_ / (start.in_use != 0 ? start.speedup : 1)),
      judge_(is_watching() ? 1 : margin),
      warm_speedup_(start.speedup),
      coin_(seed) {}

bool Trial::may_change() const {
  const int state = state_;
  return (state & kStopped) == 0 && (state != 0 || !is_watching());
}

Findings Trial::findings() const {
  const double cost = default_cost_;
  return {in_use(), judged_, speedup_, cost > 0 ? std::optional(cost) : std::nullopt, pairs_};
}

bool Trial::is_due(int weight) {
  // Threads may lose each other's counts, which only delays a watch.
  const int left = calls_to_skip_.load(std::memory_order_relaxed);
  if (left > 0 && weight > 0) calls_to_skip_.store(left - weight, std::memory_order_relaxed);
  return left <= 0;
}

bool Trial::can_afford_challenger(double now, double flops) const {
  const double left = allowance_.left(now, in_use() == 0 || judge_.is_ahead());
  const double usual = usual_seconds(flops);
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

std::optional<Trial::Turn> Trial::begin(double now, double flops, void* stream) {
  if (!timer_->is_usable(stream) || busy_.exchange(true)) return std::nullopt;
  read_passed_pairs(now);
  const auto turn = may_change() ? next_turn(now, flops, stream) : std::nullopt;
  if (!turn || !turn->is_timed) busy_ = false;
  return turn;
}

std::optional<Trial::Turn> Trial::next_turn(double now, double flops, void* stream) {
  // A pair's second call may be far larger than its first.
  if (challenger_runs_ && !can_afford_challenger(now, flops)) drop_open_pair();
  if (begun_ % 2 == 0) {
    if (rest_until_ == 0 && is_watching()) rest_until_ = now + kLeastSecondsBetweenWatches;
    // What a watch has cost must be known before the next one begins.
    const bool has_room = begun_ - read_ < (is_watching() ? 2 : Timer::kPlaces);
    if (!has_room || now < rest_until_ || !can_afford_challenger(now, flops)) {
      // The coin keeps it from always landing on the same one of a model's layers.
      if (is_watching()) calls_to_skip_ = kLeastCallsBetweenWatches + (toss(coin_) ? 1 : 0);
      return std::nullopt;
    }
    if (!timer_->is_warm(challenger()) && ++cold_turns_ <= kMostColdTurns) {
      return Turn{challenger(), false};
    }
    challenger_runs_ = toss(coin_);
  }
  const std::size_t place = begun_ % Timer::kPlaces;
  if (!timer_->start(place, now, stream)) return std::nullopt;
  calls_[place] = {flops, challenger_runs_};
  return Turn{challenger_runs_ ? challenger() : in_use(), true};
}

void Trial::end(double now, bool as_told, void* stream) {
  if (as_told && timer_->stop(begun_ % Timer::kPlaces, now, stream)) {
    ++begun_;
    challenger_runs_ = !challenger_runs_;
    read_passed_pairs(now);
  } else {
    drop_open_pair();
    // It counts against a challenger, so that every trial ends.
    if (challenger_runs_ && !is_watching()) challenge(1, 2);
  }
  busy_ = false;
}

void Trial::read_passed_pairs(double now) {
  while (read_ + 2 <= begun_) {
    const std::size_t first = read_ % Timer::kPlaces;
    const std::size_t challengers = calls_[first].challenges ? first : first + 1;
    const std::size_t others = challengers ^ 1U;
    const auto challenging_s = timer_->seconds(challengers);
    const auto used_s = timer_->seconds(others);
    if (!challenging_s || !used_s) return;
    read_ += 2;
    if (std::isinf(*challenging_s + *used_s)) {
      if (!is_watching()) challenge(1, 2);
      continue;
    }
    // Seconds for each operation, so that a bucket's different sizes compare.
    const double challenging = std::max(*challenging_s, 1e-9) / calls_[challengers].flops;
    const double used = in_use_cost_ = std::max(*used_s, 1e-9) / calls_[others].flops;
    const double extra = std::max(challenging - used, 0.0) * calls_[challengers].flops;
    allowance_.charge(extra);
    ++pairs_;
    if (is_watching()) {
      default_cost_ = challenging;
      watch_seconds_ += extra;
      watch(now, used, challenging);
    } else {
      if (in_use() == 0) default_cost_ = used;
      challenge(used, challenging);
    }
  }
}

void Trial::challenge(double in_use_cost, double challenger_cost) {
  gains_.add(in_use_cost / challenger_cost);
  best_gain_ = std::max(best_gain_, in_use_cost / challenger_cost);
  const Judge::Ruling ruling = judge_.add(in_use_cost, challenger_cost);
  if (ruling == Judge::Ruling::open) return;
  const bool over_default = in_use() == 0;
  if (ruling == Judge::Ruling::wins && put_in_use(challenger())) {
    in_use_cost_ = challenger_cost;
    if (over_default) {
      speedups_ = gains_;
      is_measured_ = true;
    } else {
      speedups_.scale(gains_.median());
    }
    speedup_ = (over_default ? 1 : speedup_.load()) * gains_.median();
    warm_speedup_ = (over_default ? 1 : warm_speedup_) * gains_.median();
    least_speedup_ = std::min(speedups_.low(), warm_speedup_);
  }
  gains_ = {};
  best_gain_ = 0;
  cold_turns_ = 0;
  begun_ = read_;  // the pairs under way were this challenger's
  ++judged_;
  judge_ = Judge(is_watching() ? 1 : margin_);
}

void Trial::watch(double now, double in_use_cost, double default_cost) {
  speedups_.add(default_cost / in_use_cost);
  least_speedup_ = std::min(speedups_.low(), warm_speedup_);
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

void Trial::ran(int contestant, double seconds, double flops, int weight) {
  if (weight == 0 || contestant != in_use()) return;
  // Threads may lose each other's seconds, which only delays a watch.
  constexpr auto kRelaxed = std::memory_order_relaxed;
  ran_seconds_.store(ran_seconds_.load(kRelaxed) + seconds * weight, kRelaxed);
  in_use_cost_.store(seconds / flops, kRelaxed);
}

double Trial::saved_by(int contestant, double seconds, double flops) const {
  // A ratio holds while the machine's load changes, but only a watch keeps it true.
  if (is_measured_ && state_ == contestant) return seconds * (speedup_ - 1);
  if (in_use() != 0 && in_use() != contestant) return seconds * (speedup_ - 1);
  const double default_cost = default_cost_;
  return default_cost > 0 ? default_cost * flops - seconds : 0;
}

std::optional<double> Trial::least_speedup() const {
  const double least = in_use() == 0 ? 1 : least_speedup_.load();
  return least > 0 ? std::optional(least) : std::nullopt;
}

}  // namespace gt
