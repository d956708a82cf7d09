#include "compiler/worker/validate/host_scan.hpp"

#include <algorithm>
#include <vector>

namespace kernmill::worker {
namespace {

constexpr int64_t kPieceBytes = 4 << 20;
/// At most one comes from each of so many equal parts of the buffer.
constexpr int64_t kMostSuspects = 32;

/// `Bits` is an unsigned integer of an element's size.
template <class Bits>
class Scanner {
 public:
  Scanner(const DeviceSpan& span, uint64_t poison, uint64_t gap_bits, const std::optional<Baseline>& baseline)
      : span_(span),
        poison_(poison),
        gap_bits_(gap_bits),
        baseline_(baseline),
        suspicion_(span.dtype, baseline) {}

  GappedScan scan(runtime::Device& device, const Placement& placement) {
    constexpr int64_t kSize = sizeof(Bits);
    for (first_ = 0; first_ < span_.count; first_ += kPieceBytes / kSize) {
      const int64_t count = std::min(kPieceBytes / kSize, span_.count - first_);
      piece_.resize(count);
      device.read(span_.memory, span_.offset + first_ * kSize, std::as_writable_bytes(std::span(piece_)));
      if (baseline_) {
        earlier_.resize(count);
        device.read(baseline_->memory, first_ * kSize, std::as_writable_bytes(std::span(earlier_)));
      }
      for (int64_t begin = 0, end = 0; begin < count; begin = end) {
        const Placement::Run run = placement.run_at(first_ + begin);
        end = begin + std::min(run.length, count - begin);
        if (run.is_gap) {
          scan_gap(begin, end);
        } else {
          scan_elements(begin, end);
        }
      }
    }
    result_.elements.checksum = static_cast<uint32_t>(digest_ ^ (digest_ >> 32));
    return result_;
  }

 private:
  static constexpr Bits kMagnitude = static_cast<Bits>(~Bits{0}) >> 1;

  void scan_gap(int64_t begin, int64_t end) {
    const auto written = std::find_if(piece_.begin() + begin, piece_.begin() + end,
                                      [&](Bits bits) { return bits != gap_bits_; });
    if (written != piece_.begin() + end && !result_.written_gap)
      result_.written_gap = first_ + (written - piece_.begin());
  }

  void scan_elements(int64_t begin, int64_t end) {
    ScanResult& found = result_.elements;
    for (int64_t i = begin; i < end; ++i) {
      digest_ = (digest_ + piece_[i] + 1) * 0x9E3779B97F4A7C15U;
      digest_ ^= digest_ >> 32;
      if (piece_[i] == poison_ && !found.unwritten) found.unwritten = first_ + i;
      if (first_ + i < next_suspect_ || !is_suspect(i)) continue;
      found.suspects.push_back(first_ + i);
      next_suspect_ = round_up(first_ + i + 1, ceil_div(span_.count, kMostSuspects));
    }
  }

  bool is_suspect(int64_t i) const {
    const uint64_t bits = piece_[i];
    if (!baseline_) return (bits & kMagnitude) >= suspicion_.infinity;
    const uint64_t other = earlier_[i];
    return std::max(bits, other) - std::min(bits, other) > suspicion_.slack &&
           std::max(bits & kMagnitude, other & kMagnitude) >= suspicion_.least;
  }

  DeviceSpan span_;
  uint64_t poison_;
  uint64_t gap_bits_;
  std::optional<Baseline> baseline_;
  Suspicion suspicion_;
  int64_t first_ = 0;  ///< The offset of the piece.
  std::vector<Bits> piece_;
  std::vector<Bits> earlier_;
  uint64_t digest_ = 0;
  int64_t next_suspect_ = 0;
  GappedScan result_;
};

}  // namespace

GappedScan scan_on_host(runtime::Device& device, const DeviceSpan& span, const Placement& placement,
                        uint64_t poison, uint64_t gap_bits, const std::optional<Baseline>& baseline) {
  switch (size_of(span.dtype)) {
    case 1: return Scanner<uint8_t>(span, poison, gap_bits, baseline).scan(device, placement);
    case 2: return Scanner<uint16_t>(span, poison, gap_bits, baseline).scan(device, placement);
    case 4: return Scanner<uint32_t>(span, poison, gap_bits, baseline).scan(device, placement);
    default: return Scanner<uint64_t>(span, poison, gap_bits, baseline).scan(device, placement);
  }
}

}  // namespace kernmill::worker
