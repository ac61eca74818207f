// One way for cuBLASLt to run a multiply. Its name spells all of it, as PyTorch 2.14 does.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "cuda/abi.h"
#include "gemm.h"

namespace gt::cuda {

// Indexed by attribute: kId, kTile and so on.
using Config = std::array<std::int64_t, kCluster + 1>;

std::string name_of(const Config& config);
std::optional<Config> config_named(const std::string& name);

// Whether cuBLASLt shares k out among blocks. How it does so is closed to us and changes with k, so
// such a config is trusted only at a k that it was verified at.
bool splits_k(const Config& config);
// Whether the config is known to leave the last terms of k out of the sum, and report success.
bool drops_terms(const Config& config, DType dtype, Index k);

std::optional<Config> config_of(const Algo& algo);
// `algo` must have been set up for the config's id. False if cuBLASLt refuses a value.
bool configure(Algo& algo, const Config& config);

}  // namespace gt::cuda
