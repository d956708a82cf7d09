// What the blocks of Hopper's attention kernels have in common. The first `warpgroups` consume, and one warp
// of the last produces: it finds the steps, loads their tiles by TMA, and posts each Step beside its stage.
//
// Config: buffers of held tiles, and stages of streamed ones; the registers of a thread at launch, of a
// producer and of a consumer; and what Schedule names. Results leave by AttentionCode's store_result().

#include "attention/hopper/panels.cuh"
#include "attention/hopper/schedule.cuh"
#include "cuda/pipeline.cuh"
#include "cuda/warps.cuh"

// `StageBytes` are those of a stage's tiles, and `ExtraBytes` what else it has, which needs no swizzle.
template <class Config, int HeldBytes, int StageBytes, int ExtraBytes = 0>
struct Block {
  static constexpr int warps = 4 * Config::warpgroups;
  static constexpr int room_bytes = 16 * 32 * sizeof(float);
  static constexpr int stages_start = Config::buffers * HeldBytes;
  static constexpr int rooms_start = stages_start + Config::stages * StageBytes;
  static constexpr int extras_start = rooms_start + warps * room_bytes;
  static constexpr int steps_start = extras_start + Config::stages * ExtraBytes;
  static constexpr int barriers_start = steps_start + Config::stages * sizeof(Step);

  using Held = Pipeline<Config::buffers, barriers_start>;
  using Stream = Pipeline<Config::stages, barriers_start + Held::bytes>;
  // For a part of each stage that is needed later than the rest.
  using LateStream = Pipeline<Config::stages, barriers_start + Held::bytes + Stream::bytes>;

  static_assert(Config::threads == 32 * warps + 128, "setmaxnreg needs the producer to have a warpgroup");
  static_assert(Config::stages >= 2, "with one stage nothing overlaps");
  static_assert(barriers_start + Held::bytes + 2 * Stream::bytes == Config::shared_bytes,
                "the host lays out shared memory differently");

  template <class Produce, class Consume>
  static INLINE void run(Produce produce, Consume consume) {
    Held::template init<1, warps>();
    Stream::template init<1, warps>();
    LateStream::template init<1, warps>();
    BARRIER();
    const int warp = warp_index();
    if (warp >= warps) {
      change_registers<Config::launch_registers, Config::producer_registers>();
      if (warp == warps) produce();
    } else {
      change_registers<Config::launch_registers, Config::consumer_registers>();
      consume(warp);
    }
  }

  static INLINE unsigned held_address(const Held& held) {
    return shared_address(shared) + held.stage * HeldBytes;
  }
  static INLINE unsigned stage_address(int stage) {
    return shared_address(shared) + stages_start + stage * StageBytes;
  }
  static INLINE char* extra(int stage) { return shared + extras_start + stage * ExtraBytes; }

  // Waits for a free stage. The caller loads `Bytes` into it, and then advances.
  template <int Bytes>
  static INLINE void post(const Stream& stream, const Step& step) {
    stream.producer_acquire();
    ((Step*)(shared + steps_start))[stream.stage] = step;
    stream.template producer_expect<Bytes>();
  }

  static INLINE Step receive(const Stream& stream) {
    stream.consumer_wait();
    Step step = ((const Step*)(shared + steps_start))[stream.stage];
    // The compiler serialises wgmma in a branch that it cannot tell the whole warp to take.
    step.flags = __shfl_sync(~0u, step.flags, 0);
    return step;
  }

  template <class AnyPipeline>
  static INLINE void release(AnyPipeline& pipeline) {
    __syncwarp();
    if (THREAD % 32 == 0) AnyPipeline::consumer_release(pipeline.empty_barrier());
    pipeline.advance();
  }

  // Stores the warp's rows of a result, whose i-th float is `value(i)`. They pass through the warp's room, 32
  // columns at a time, so that each thread gets 8 neighbours in place of 2.
  template <int Size, class Value>
  static INLINE void store(Args args, int result, const Step& step, int warp, Value value) {
    const int lane = THREAD % 32;
    char* const row = shared + rooms_start + warp * room_bytes + first_row() * 128;
    // Neither the four rows that write together nor the two that read together share a bank.
    const int swizzle = (first_row() % 4 * 2 ^ first_row() % 2) * 16;
    FOR(pass, CEIL_DIV(Size, 32)) {
      __syncwarp();
      FOR(pair, 8) {
        const int i = 16 * pass + 2 * pair;
        char* const to = row + half_of(i) * 8 * 128 + ((column_of(2 * pair) + first_column()) * 4 ^ swizzle);
        if (i < Size / 2) *(float2*)to = make_float2(value(i), value(i + 1));
      }
      __syncwarp();
      FOR(half, 2) {
        float values[8];
        FOR(part, 2) {
          const char* const from = row + half * 8 * 128 + ((lane % 4 * 2 + part) * 16 ^ swizzle);
          load_shared4((const float*)from, values + 4 * part);
        }
        const int held = Strip<Config>(args, step, warp).row(half);
        Point at = Tiles<Config>::pair(step, held, 0);
        at.element = 32 * pass + lane % 4 * 8;
        if (held < Config::held_extent(args) && at.element < Size) store_result(args, result, at, values);
      }
    }
  }
};
