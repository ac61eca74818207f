#include "cuda/config.h"

#include <algorithm>
#include <charconv>
#include <string_view>

#include "cuda/library.h"

namespace gt::cuda {
namespace {

constexpr std::string_view kPrefix = "Gemm_Cublaslt";
constexpr std::array<std::pair<std::string_view, int>, 9> kFields{{{"_id_", kId},
                                                                   {"_tile_", kTile},
                                                                   {"_stages_", kStage},
                                                                   {"_splitk_", kSplit},
                                                                   {"_red_", kReduction},
                                                                   {"_swizzle_", kSwizzle},
                                                                   {"_custom_", kCustom},
                                                                   {"_inner_", kInner},
                                                                   {"_cluster_", kCluster}}};

constexpr std::int64_t kDroppingAlgorithm = 66;

// Calls `body` with a zero of the attribute's type. cuBLASLt refuses any other size.
template <class Body>
bool with_type_of(int attribute, const Body& body) {
  if (attribute == kId || attribute == kSplit) return body(std::int32_t{});
  if (attribute == kInner || attribute == kCluster) return body(std::uint16_t{});
  return body(std::uint32_t{});
}

}  // namespace

std::string name_of(const Config& config) {
  std::string name(kPrefix);
  for (const auto& [label, attribute] : kFields) {
    name.append(label).append(std::to_string(config[attribute]));
  }
  return name;
}

std::optional<Config> config_named(const std::string& name) {
  Config config{};
  std::size_t at = kPrefix.size();
  for (const auto& [label, attribute] : kFields) {
    at += label.size();
    std::int64_t& field = config[attribute];
    const auto read = [&](auto value) {
      at = std::from_chars(name.data() + at, name.data() + name.size(), value).ptr - name.data();
      field = value;
      return true;
    };
    if (at >= name.size() || !with_type_of(attribute, read)) return std::nullopt;
  }
  return name_of(config) == name ? std::optional(config) : std::nullopt;
}

bool splits_k(const Config& config) { return config[kSplit] != 0 && config[kSplit] != 1; }

// In cuBLASLt 12.8 and 13.1, on Hopper and Blackwell, this algorithm hands k out in whole steps. If
// those go evenly into the parts, a rest with fewer terms than there are parts goes to none. A step
// was measured to be 64 terms of float16. For other types it may be as many terms or as many bytes.
bool drops_terms(const Config& config, DType dtype, Index k) {
  const Index parts = config[kSplit];
  const auto drops = [&](Index step) {
    return 0 < k % step && k % step < parts && k / step % parts == 0;
  };
  return config[kId] == kDroppingAlgorithm && (drops(64) || drops(128 / size_of(dtype)));
}

std::optional<Config> config_of(const Algo& algo) {
  Config config{};
  for (int attribute = kId; attribute <= kCluster; ++attribute) {
    const auto read = [&](auto value) {
      std::size_t written = 0;
      const Status status = lt().get_config(&algo, attribute, &value, sizeof value, &written);
      config[attribute] = value;
      return status == kSuccess;
    };
    if (!with_type_of(attribute, read)) return std::nullopt;
  }
  return config;
}

bool configure(Algo& algo, const Config& config) {
  return std::all_of(kFields.begin() + 1, kFields.end(), [&](const auto& field) {
    return with_type_of(field.second, [&](auto value) {
      value = static_cast<decltype(value)>(config[field.second]);
      return lt().set_config(&algo, field.second, &value, sizeof value) == kSuccess;
    });
  });
}

}  // namespace gt::cuda
