#include "compiler/tune/proposals.hpp"

namespace kernmill::compiler {

const std::vector<Config>& Proposals::all() {
  if (!configs_) configs_ = space_.proposals();
  return *configs_;
}

std::optional<Config> Proposals::next() {
  if (remaining() == 0) return std::nullopt;
  return all()[position_++];
}

bool Proposals::narrow(int64_t block_threads) {
  if (block_threads_ && *block_threads_ <= block_threads) return false;
  block_threads_ = block_threads;
  configs_ = space_.proposals_within(block_threads);
  position_ = 0;
  return true;
}

}  // namespace kernmill::compiler
