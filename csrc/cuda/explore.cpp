#include "cuda/explore.h"

#include <algorithm>
#include <deque>
#include <map>
#include <numeric>
#include <set>
#include <utility>

#include "common/marker.h"

namespace gt::cuda {
namespace {

constexpr int kFromHeuristic = 24;
constexpr std::size_t kPyTorchTries = 8;  // these may take twice the time that there is
constexpr std::int64_t kMostCustom = 32;
// Each neighbour that was tried counts against a config, so that the runners-up get their turn.
constexpr double kPatience = 0.004;

using Values = std::vector<std::int64_t>;

// `values` without `current`, those next to it in the list first. Lists go roughly by size.
template <class List>
Values around(const List& values, std::int64_t current) {
  const Index count = static_cast<Index>(values.size());
  const Index here = std::find(values.begin(), values.end(), current) - values.begin();
  Values ordered;
  for (Index distance = 1; distance <= count; ++distance) {
    if (here + distance < count) ordered.push_back(values[here + distance]);
    if (here >= distance) ordered.push_back(values[here - distance]);
  }
  return ordered;
}

Values up_to(std::int64_t end) {
  Values values(end);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

struct Move {
  int attribute;
  std::int64_t value;
};

struct Timed {
  Config config;
  double seconds;
  bool listed = false;
  std::deque<Move> moves{};
  int tried = 0;

  [[nodiscard]] bool exhausted() const { return listed && moves.empty(); }
  [[nodiscard]] double promise() const { return seconds * (1 + kPatience * tried); }
};

class Explorer {
 public:
  Explorer(const Matmul& matmul, const Screen& screen, double seconds)
      : matmul_(matmul), screen_(screen), ids_(matmul.ids()), seconds_(seconds) {}

  void run(const std::vector<std::string>& hints) {
    const std::vector<Config> guesses = matmul_.heuristic(kFromHeuristic);
    const std::size_t first = std::min(guesses.size(), kPyTorchTries);
    for (std::size_t place = 0; place < first && (timed_.empty() || spent() < 2); ++place) {
      visit(guesses[place]);
    }
    for (const std::string& hint : hints) {
      if (const auto config = config_named(hint); config && spent() < 1) visit(*config);
    }
    for (std::size_t place = first; place < guesses.size() && spent() < 0.5; ++place) {
      visit(guesses[place]);
    }
    for (const int id : ids_) {  // the heuristic has nothing for some layouts
      if (guesses.empty() && spent() < 1) follow({id, 0, 1}, {kId, id});
    }
    while (spent() < 1 && step()) {
    }
  }

 private:
  [[nodiscard]] double spent() const { return (now() - started_) / seconds_; }

  const Capabilities& capabilities(std::int64_t id) {
    const auto [place, fresh] = capabilities_.try_emplace(id);
    if (fresh) place->second = matmul_.capabilities(static_cast<int>(id));
    return place->second;
  }

  // Times the config unless that has been done. False if it cannot run this problem.
  bool visit(const Config& config) {
    if (seen_.count(config) > 0) return true;
    if (!matmul_.prepare(config)) return false;
    seen_.insert(config);
    if (const auto seconds = screen_(name_of(config))) timed_.push_back({config, *seconds});
    return true;
  }

  bool step() {
    Timed* best = nullptr;
    for (Timed& each : timed_) {
      if (!each.exhausted() && (best == nullptr || each.promise() < best->promise())) best = &each;
    }
    if (best == nullptr) return false;
    if (!std::exchange(best->listed, true)) best->moves = moves_from(best->config);
    if (best->moves.empty()) return true;
    const Move move = best->moves.front();
    best->moves.pop_front();
    const std::size_t before = seen_.size();
    follow(best->config, move);
    best->tried += seen_.size() > before ? 1 : 0;
    return true;
  }

  // The attributes take turns, so that a long list of tiles does not keep the others waiting.
  std::deque<Move> moves_from(const Config& config) {
    const Capabilities& can = capabilities(config[kId]);
    const Values splits{1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128};
    const std::vector<std::pair<int, Values>> choices{
        {kSplit,
         can.reductions == 0 ? Values{} : around(splits, std::max<Index>(config[kSplit], 1))},
        {kTile, around(can.tiles, config[kTile])},
        {kCluster, around(up_to(kClusterShapes), config[kCluster])},
        {kStage, around(can.stages, config[kStage])},
        {kId, around(ids_, config[kId])},
        {kCustom,
         around(up_to(std::clamp<Index>(can.last_custom, 0, kMostCustom) + 1), config[kCustom])},
        {kSwizzle, around(up_to(can.swizzles ? 2 : 1), config[kSwizzle])},
        {kReduction, config[kSplit] > 1 ? around(Values{1, 2, 4}, config[kReduction]) : Values{}},
        {kInner, around(up_to(kInnerShapes), config[kInner])}};
    std::deque<Move> moves;
    for (std::size_t turn = 0, listed = 1; listed > 0; ++turn) {
      listed = 0;
      for (const auto& [attribute, values] : choices) {
        if (turn >= values.size()) continue;
        moves.push_back({attribute, values[turn]});
        ++listed;
      }
    }
    return moves;
  }

  // Makes the move, and whatever other changes it takes to be valid.
  void follow(Config config, const Move& move) {
    config[move.attribute] = move.value;
    const Capabilities& can = capabilities(config[kId]);
    if (move.attribute == kSplit) {
      const std::uint32_t lowest = can.reductions & (~can.reductions + 1);
      const bool exact = (can.reductions & kReduceInComputeType) != 0;
      config[kReduction] = move.value == 1 ? 0 : (exact ? kReduceInComputeType : lowest);
    }
    if (visit(config)) return;
    if (move.attribute == kTile) {
      fit_stages(config, can);
    } else if (move.attribute == kId) {
      for (const std::int64_t tile : around(can.tiles, -1)) {
        if (spent() >= 1 || fit_stages({move.value, tile, 1}, can)) return;
      }
    }
  }

  // A tile comes with only some of its algorithm's stages and clusters.
  bool fit_stages(Config config, const Capabilities& can) {
    for (const std::int64_t cluster : {config[kCluster], std::int64_t{0}}) {
      for (auto stages = can.stages.rbegin(); stages != can.stages.rend(); ++stages) {
        config[kCluster] = cluster;
        config[kStage] = *stages;
        if (visit(config)) return true;
      }
      if (cluster == 0) break;
    }
    return false;
  }

  const Matmul& matmul_;
  const Screen& screen_;
  std::vector<int> ids_;
  double seconds_;
  double started_ = now();
  std::map<std::int64_t, Capabilities> capabilities_;
  std::set<Config> seen_;
  std::deque<Timed> timed_;
};

}  // namespace

void explore(const Matmul& matmul, const std::vector<std::string>& hints, const Screen& screen,
             double seconds) {
  Explorer(matmul, screen, seconds).run(hints);
}

}  // namespace gt::cuda
