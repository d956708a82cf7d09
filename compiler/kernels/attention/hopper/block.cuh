// What the blocks of Hopper's attention kernels have in common. The first `warpgroups` consume, and one warp
// of the last produces: it finds the steps, loads their tiles by TMA, and posts each Step beside its stage.
//
// Config: buffers of held tiles, and stages of streamed ones; the registers of a thread at launch, of a
// producer and of a consumer; and what Schedule names. Results leave by AttentionCode's store_result().

#include "attention/hopper/panels.cuh"
#include "attention/hopper/schedule.cuh"
#include "cuda/pipeline.cuh"
#include "cuda/warps.cuh"

// Of one lane of the warp. The compiler knows that, and so issues TMA with no loop over the lanes.
INLINE bool is_elected() {
  unsigned elected;
  asm volatile("{\n.reg .pred p;\nelect.sync _|p, 0xffffffff;\nselp.u32 %0, 1, 0, p;\n}" : "=r"(elected));
  return elected != 0;
}

// Makes the warpgroups start their products one after another, so that one's softmax meets another's
// products.
template <class Config>
struct Turns {
  static constexpr bool are_taken = Config::warpgroups > 1;

  int group;

  INLINE void open() const {
    if (group == Config::warpgroups - 1) pass();
  }
  INLINE void take() const {
    if constexpr (are_taken) asm volatile("bar.sync %0, 256;" ::"r"(1 + group) : "memory");
  }
  INLINE void pass() const {
    if constexpr (are_taken)
      asm volatile("bar.arrive %0, 256;" ::"r"(group == Config::warpgroups - 1 ? 1 : 2 + group) : "memory");
  }
  INLINE void close() const {
    if (group == 0) take();
  }
};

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
                "the host's count of shared memory is wrong");

  template <class... Maps>
  static INLINE void set_up(const Maps*... maps) {
    if (THREAD == 32 * warps) (prefetch_map(maps), ...);
    Held::template init<1, warps>();
    Stream::template init<1, (ExtraBytes > 0 ? 32 : 1) * warps>();
    LateStream::template init<1, warps>();
    BARRIER();
  }

  template <class Produce, class Consume>
  static INLINE void run(Produce produce, Consume consume) {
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

  // Waits for a free stage, into which one lane then loads `Bytes` by `load(barrier)`.
  template <int Bytes, class AnyPipeline, class Load>
  static INLINE void fill(AnyPipeline& pipeline, Load load) {
    pipeline.producer_acquire();
    if (is_elected()) pipeline.template producer_expect<Bytes>(), load(pipeline.full_barrier());
    pipeline.advance();
  }

  // The same, with the step that the stage is for.
  template <int Bytes, class Load>
  static INLINE void post(Stream& stream, const Step& step, Load load) {
    stream.producer_acquire();
    if (is_elected()) {
      ((Step*)(shared + steps_start))[stream.stage] = step;
      stream.template producer_expect<Bytes>();
      load(stream.full_barrier());
    }
    stream.advance();
  }

  static INLINE void post_done(Stream& stream) {
    post<0>(stream, Step{DONE}, [](unsigned) {});
  }

  static INLINE Step receive(const Stream& stream) {
    stream.consumer_wait();
    // The lane that releases the stage reads it. The shuffles also tell the compiler that the whole warp
    // takes the same branches, without which it would serialise wgmma.
    Step step = {};
    if (THREAD % 32 == 0) step = ((const Step*)(shared + steps_start))[stream.stage];
    FOR(i, sizeof(Step) / sizeof(int))((int*)&step)[i] = __shfl_sync(~0u, ((int*)&step)[i], 0);
    return step;
  }

  template <class AnyPipeline>
  static INLINE void release(AnyPipeline& pipeline) {
    __syncwarp();
    if (THREAD % 32 == 0) AnyPipeline::consumer_release(pipeline.empty_barrier());
    pipeline.advance();
  }

  // Every lane reads a stage's extra bytes. Racecheck sees those reads end only if each lane says so itself.
  static INLINE void release_stage(Stream& stream) {
    __syncwarp();
    if (ExtraBytes > 0 || THREAD % 32 == 0) Stream::consumer_release(stream.empty_barrier());
    stream.advance();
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
      FOR(pair, 8) {
        const int i = 16 * pass + 2 * pair;
        char* const to = row + half_of(i) * 8 * 128 + ((column_of(2 * pair) + first_column()) * 4 ^ swizzle);
        if (i < Size / 2) *(float2*)to = make_float2(value(i), value(i + 1));
      }
      __syncwarp();
      float values[2][8];
      FOR(half, 2) FOR(part, 2) {
        const char* const from = row + half * 8 * 128 + ((lane % 4 * 2 + part) * 16 ^ swizzle);
        load_shared4((const float*)from, values[half] + 4 * part);
      }
      __syncwarp();
      FOR(half, 2) {
        const int held = Strip<Config>{args, step, warp}.row(half);
        Point at = Tiles<Config>::pair(step, held, 0);
        at.element = 32 * pass + lane % 4 * 8;
        if (held < Config::held_extent(args) && at.element < Size)
          store_result(args, result, at, values[half]);
      }
    }
  }
};
