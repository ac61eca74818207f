#include "tuner/race.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <random>

#include "tuner/judge.h"

namespace gt {
namespace {

constexpr int kMostRounds = 60;
constexpr int kMostLostRounds = 16;       // in a row
constexpr std::size_t kEnoughPairs = 10;  // for the judge, if all are won
constexpr int kMostLatePairs = 3;         // of long calls

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

// Noise only ever adds time, so the slowest third of a contestant's scores is left out.
double trimmed_mean(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  values.resize(values.size() - (values.size() + 1) / 3);
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

// Whether three or more ratios lie so close together that they are beyond the margin, by Student's
// t-test on their logarithms at 0.5%. The judge counts only who is ahead, and so needs ten.
bool agree_on_a_win(std::vector<double> ratios, double margin) {
  constexpr std::array kQuantiles{9.925, 5.841, 4.604, 4.032, 3.707, 3.499, 3.355, 3.250};
  constexpr double kLeastSpread = 0.005;  // a closer agreement is luck
  const auto count = static_cast<double>(ratios.size());
  for (double& ratio : ratios) ratio = std::log(ratio / margin);
  const double mean = std::accumulate(ratios.begin(), ratios.end(), 0.0) / count;
  double squares = 0;
  for (const double each : ratios) squares += (each - mean) * (each - mean);
  const double spread = std::max(std::sqrt(squares / (count - 1)), kLeastSpread);
  const double quantile = kQuantiles.at(std::min(ratios.size() - 3, kQuantiles.size() - 1));
  return mean > quantile * spread / std::sqrt(count);
}

class Rounds {
 public:
  Rounds(const Sampler& sample, const TimeIsUp& time_is_up)
      : sample_(sample), time_is_up_(time_is_up) {}

  // One clean time for each of `contestants`, taken in random order. A disturbed sample is taken
  // again; disturbed twice more, it costs the round. Nothing once the machine counts as busy.
  std::optional<std::vector<double>> next(const std::vector<std::size_t>& contestants) {
    std::vector<std::size_t> order(contestants.size());
    std::iota(order.begin(), order.end(), 0);
    std::vector<double> times(order.size());
    bool is_long = false;
    const auto take = [&](std::size_t place) {
      for (int attempt = 0; attempt < 3; ++attempt) {
        const Sample sample = sample_(contestants[place]);
        times[place] = sample.seconds;
        const bool is_clean = !sample.disturbed && is_a_time(sample.seconds);
        ++(is_clean ? clean_ : disturbed_);
        if (is_clean) return true;
        is_long = sample.seconds > kLongCall;
      }
      return false;
    };
    for (int lost = 0; lost < kMostLostRounds && !is_busy(); ++lost) {
      std::shuffle(order.begin(), order.end(), random_);
      if (std::all_of(order.begin(), order.end(), take)) return times;
      if (time_is_up_() && (++late_rounds_ > 1 || is_long)) break;
    }
    return std::nullopt;
  }

 private:
  [[nodiscard]] bool is_busy() const { return disturbed_ > 20 && 2 * disturbed_ > clean_; }

  const Sampler& sample_;
  const TimeIsUp& time_is_up_;
  std::mt19937 random_{std::random_device{}()};
  int clean_ = 0;
  int disturbed_ = 0;
  int late_rounds_ = 0;
};

}  // namespace

std::optional<std::vector<Standing>> race(std::size_t contestants, const Sampler& sample,
                                          const TimeIsUp& time_is_up) {
  std::vector<std::size_t> alive(contestants);
  std::iota(alive.begin(), alive.end(), 0);
  std::vector<std::vector<double>> times(contestants);
  std::vector<std::vector<double>> scores(contestants);  // log time, against its round's median
  std::vector<std::size_t> dropped;
  Rounds rounds(sample, time_is_up);
  for (int round = 1; round == 1 || (alive.size() > 1 && round <= kMostRounds && !time_is_up());
       ++round) {
    const auto taken = rounds.next(alive);
    if (!taken) return std::nullopt;
    const double typical = median(*taken);
    for (std::size_t place = 0; place < alive.size(); ++place) {
      times[alive[place]].push_back((*taken)[place]);
      scores[alive[place]].push_back(std::log((*taken)[place] / typical));
    }
    const auto score = [&](std::size_t contestant) { return trimmed_mean(scores[contestant]); };
    std::sort(alive.begin(), alive.end(), [&](auto a, auto b) { return score(a) < score(b); });
    // One sample may be a fluke, so the gap that drops a contestant narrows as rounds add up.
    const double limit = score(alive.front()) + 0.01 + 0.6 / std::pow(round, 0.75);
    for (; score(alive.back()) > limit; alive.pop_back()) dropped.push_back(alive.back());
  }
  alive.insert(alive.end(), dropped.rbegin(), dropped.rend());
  std::vector<Standing> standings;
  standings.reserve(contestants);
  for (const std::size_t contestant : alive) {
    standings.push_back({contestant, median(times[contestant])});
  }
  return standings;
}

std::optional<Confirmation> confirm(double margin, const Sampler& sample,
                                    const TimeIsUp& time_is_up) {
  Rounds rounds(sample, time_is_up);
  std::vector<double> stock;
  std::vector<double> finalist;
  std::vector<double> ratios;
  bool wins = false;
  Judge judge(margin);
  for (int late_pairs = 0; ratios.size() < Judge::kMostPairs;) {
    late_pairs += time_is_up() ? 1 : 0;
    const auto pair = rounds.next({0, 1});
    if (!pair) return std::nullopt;
    stock.push_back(pair->front());
    finalist.push_back(pair->back());
    ratios.push_back(pair->front() / pair->back());
    const std::size_t pairs = ratios.size();
    const Judge::Ruling ruling = judge.add(pair->front(), pair->back());
    wins = ruling == Judge::Ruling::wins;
    if (ruling != Judge::Ruling::open) break;
    // A slow default must not be repeated often, so a wide gap needs fewer pairs.
    if (time_is_up() || stock.back() > 0.1) {
      const double least = *std::min_element(ratios.begin(), ratios.end());
      const double needed = pairs == 1 ? 8 : 1 + 1.5 / static_cast<double>(pairs);
      wins = least > margin * needed;
      if (wins || (time_is_up() && (least <= margin || pairs >= kEnoughPairs))) break;
    }
    if (late_pairs >= kMostLatePairs && median(stock) > kLongCall) {
      wins = agree_on_a_win(ratios, margin);
      break;
    }
  }
  // The ratio comes from the pairs, in which slow drifts of the machine cancel.
  return Confirmation{wins, median(stock), median(stock) / median(ratios)};
}

}  // namespace gt
