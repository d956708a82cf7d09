#pragma once

#include <atomic>
#include <cstddef>

namespace kernmill {

/// An amount that many threads draw on, and that none of them waits for.
class Allowance {
 public:
  /// One holder's part, which goes back when it ends. For one thread at a time.
  class Share {
   public:
    /// The first `exempt` of what it holds does not count, so that a small holder is never refused.
    explicit Share(Allowance& allowance, size_t exempt = 0) : left_(allowance.left_), exempt_(exempt) {}
    ~Share() {
      if (held_ > 0) left_ += held_;
    }
    Share(const Share&) = delete;
    Share& operator=(const Share&) = delete;

    /// False, with nothing taken, if too little is left. After that it always is.
    bool grow_to(size_t total) {
      const size_t amount = total > exempt_ ? total - exempt_ : 0;
      for (size_t left = left_; amount > held_ && !refused_;) {
        refused_ = left < amount - held_;
        if (!refused_ && left_.compare_exchange_weak(left, left - (amount - held_))) held_ = amount;
      }
      return !refused_;
    }
    bool is_refused() const { return refused_; }

   private:
    std::atomic<size_t>& left_;
    size_t exempt_;
    size_t held_ = 0;
    bool refused_ = false;
  };

  explicit Allowance(size_t amount) : amount_(amount), left_(amount) {}

  size_t amount() const { return amount_; }

 private:
  size_t amount_;
  std::atomic<size_t> left_;
};

/// The bytes for all buffers whose size is decided outside this process: requests' bodies, answers on their
/// way out, bundles and lenders' messages, and workers' replies. The largest bundle fits, packed and
/// unpacked.
inline Allowance& buffer_memory() {
  static Allowance memory(size_t{1536} << 20);
  return memory;
}

}  // namespace kernmill
