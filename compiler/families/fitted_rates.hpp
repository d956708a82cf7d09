#pragma once

/// The latencies and rates of the cost model, fitted together to the trials of tests/bench/sweep.cpp on an
/// H200. A family counts what its kernel does, and takes from here what that costs. A slowdown multiplies the
/// time that the hardware would take at its peak.
namespace kernmill::compiler::rates {

// Any launch.
inline constexpr double kGpuLaunchUs = 1.8;
inline constexpr double kCacheLatencyCycles = 530;
inline constexpr double kMemoryLatencyCycles = 900;
inline constexpr double kCacheBytesPerUnitCycle = 62;
inline constexpr double kBlockStartCycles = 69;
/// Of the memory's peak.
inline constexpr double kAttainedBandwidth = 0.85;
inline constexpr double kLoneWarpCyclesPerInstruction = 2.6;
/// How much a unit's other blocks delay one, by its use of the pipes.
inline constexpr double kCrowding = 2.1;

// The GEMM without tensor cores.
inline constexpr double kSimtSlowdown = 1.2;

// Every GEMM on tensor cores.
/// Of a block.
inline constexpr double kStartCycles = 400;
inline constexpr double kTensorSlowdown = 1.1;
inline constexpr double kL1Slowdown = 1;
inline constexpr double kIssueSlowdown = 1.7;
inline constexpr double kStoreSlowdown = 1.3;
/// Of one block.
inline constexpr double kStoreBytesPerCycle = 18;
/// For each batch of vectors that a thread stores.
inline constexpr double kStoreBatchCycles = 60;
/// A cluster's two barriers.
inline constexpr double kClusterCycles = 500;
/// From other blocks' shared memory.
inline constexpr double kClusterBytesPerCycle = 35;
/// The same for each unit while all of them read, and what each block that is read from adds then.
inline constexpr double kClusterNetworkBytesPerCycle = 27;
inline constexpr double kClusterPeerCycles = 140;
/// Of L1, for each 128 bytes.
inline constexpr double kScatteredStoreCycles = 4;
/// Of a strided gradient's imbalance, what shows in one wave.
inline constexpr double kLongestPhaseShare = 0.45;
/// Of memory, for the share of a step that K leaves empty.
inline constexpr double kShortStepSlowdown = 0.2;
/// In the units of CostModel::mma_rate().
inline constexpr double kWgmmaRate = 2048;

// Threads that gather operands.
/// Of L1, for each line that a warp's load touches.
inline constexpr double kCyclesPerLine = 1;
/// The same for a copy, where it touches more lines than whole rows would.
inline constexpr double kCopyCyclesPerLine = 0.56;
inline constexpr double kInstructionsPerKAxis = 7;
inline constexpr double kInstructionsPerOuterCoordinate = 3.1;

// The multistage GEMM.
inline constexpr double kMultistageBarrierCycles = 77;
/// Of memory's latency, what a step waits for.
inline constexpr double kMultistageLatencyShare = 0.74;
/// Of the loading, what the tensor cores wait for.
inline constexpr double kMultistageSerialShare = 0.42;

// The warp-specialised GEMM.
inline constexpr double kProducerStartCycles = 95;
inline constexpr double kProducerLatencyShare = 1.4;
inline constexpr double kProducerIssueShare = 0.67;
/// Of a producer's turn, what must follow the stage's release.
inline constexpr double kProducerRefillShare = 0.3;

// TMA.
inline constexpr double kTmaLatencyCycles = 350;
inline constexpr double kTmaLatencyShare = 0.83;
inline constexpr double kTmaBytesPerCycle = 100;
inline constexpr double kTmaL1CyclesPerRow = 0.92;
/// For each tile that reads rows which share a line of L2.
inline constexpr double kSharedLineUs = 0.0105;
/// The same where they share a sector.
inline constexpr double kSharedSectorUs = 0.034;
/// The blocks whose requests to L2 for one line can be merged.
inline constexpr double kNeighbourBlocks = 10;
/// From L2 to each unit while all of them load.
inline constexpr double kAllUnitsBytesPerCycle = 27;
/// Of fetching rows that begin inside a sector.
inline constexpr double kSplitSectorSlowdown = 2.1;
/// What the zeros that fill up a step cost, beside as many bytes of data.
inline constexpr double kZeroFillSlowdown = 2.9;
/// What a line of 64 bytes or fewer costs its unit, and L2, beside one of 128.
inline constexpr double kShortLineShare = 0.8;
inline constexpr double kShortLineCacheShare = 0.7;
/// Of an outer-major tile that is wider than its operand.
inline constexpr double kOverhangSlowdown = 2.6;

// The persistent GEMM.
inline constexpr double kPersistentLaunchUs = 1.8;
inline constexpr double kPersistentStartCycles = 2000;
inline constexpr double kPersistentTileCycles = 300;
inline constexpr double kPersistentTensorSlowdown = 1.04;
/// For each row of a stage.
inline constexpr double kPersistentCyclesPerRow = 0.526;
/// Where each warpgroup has two blocks of 64 rows.
inline constexpr double kTwoPartSlowdown = 1.07;
/// What a launch takes beside its loads, where those are slowest.
inline constexpr double kStarvedStartUs = 1.5;
/// Instructions a cycle of one warp that stores while others multiply, and at most of all of them.
inline constexpr double kStoreWarpIssueRate = 0.5;
inline constexpr double kStoreWarpsIssueRate = 2.4;
/// For each row that a warp has TMA store.
inline constexpr double kRowCopyCycles = 85;
inline constexpr double kOverlappedStoreBytesPerCycle = 20;
/// Of one warp, for each result whose epilogue reads a large tensor.
inline constexpr double kStreamedResultCycles = 0.68;
/// The same three for a block's last tile, which all of its warps store.
inline constexpr double kLastStoreIssueRate = 3.2;
inline constexpr double kLastStoreBytesPerCycle = 18;
inline constexpr double kLastStreamedResultCycles = 0.083;

// Attention by mma.sync.
inline constexpr double kAttentionBytesPerCycle = 48;
inline constexpr double kAttentionIssueSlowdown = 1.8;
inline constexpr double kAttentionTensorSlowdown = 2;
/// A lone warp's time for a tile, and for each of its instructions.
inline constexpr double kAttentionTileCycles = 535;
inline constexpr double kAttentionCyclesPerInstruction = 1.25;
inline constexpr double kAttentionLatencyShare = 1.84;
inline constexpr double kAttentionClusterCycles = 1400;
/// Of the splits' results, which are written and read again.
inline constexpr double kAttentionPartialBytesPerUs = 950e3;

// Attention by wgmma.
inline constexpr double kHopperStartUs = 2.5;
inline constexpr double kHopperStepCycles = 110;
inline constexpr double kHopperPipeSlowdown = 1.33;
/// Of a warpgroup's arithmetic, where nothing else hides its latencies.
inline constexpr double kHopperLoneSlowdown = 2;
/// To begin and end a tile of held rows, and for each column of its results.
inline constexpr double kHopperItemCycles = 300;
inline constexpr double kHopperCyclesPerColumn = 38;
inline constexpr double kHopperOneBufferCycles = 100;

// Reductions that go back into their rows.
/// What a unit loses while its only block sums a row, and so moves no memory.
inline constexpr double kRowsIdleShare = 0.2;
/// Each load costs as if it were this much longer.
inline constexpr double kRowsNarrowLoadBytes = 0.5;

// Thin products.
/// Most of the instructions that unpack weights have only half of the lanes.
inline constexpr double kThinIssueSlowdown = 1.6;
/// Of the tensor cores' time, what other instructions do not overlap.
inline constexpr double kThinTensorShare = 0.8;
/// A step's barrier, and its first loads from shared memory.
inline constexpr double kThinStepCycles = 160;
/// Of memory that is busy. Weights are rarely in the cache, since a model has many layers.
inline constexpr double kThinLatencyCycles = 1800;
/// Of a unit.
inline constexpr double kThinFillBytesPerCycle = 50;
/// For each warp's share of a result.
inline constexpr double kThinSumCycles = 0.08;

// Narrow convolutions.
inline constexpr double kNarrowIssueSlowdown = 1.43;
inline constexpr double kNarrowTensorSlowdown = 2.2;
inline constexpr double kNarrowGradientIssueSlowdown = 1.9;
/// Of memory's latency, what each step of a block waits for its barrier and its stores.
inline constexpr double kNarrowStepLatencyShare = 0.85;
/// Of a lone block's transfers, what nothing hides.
inline constexpr double kExposedShare = 0.5;
/// A run of channels that shares a sector with another block's costs as if it were this much longer.
inline constexpr double kSharedSectorBytes = 12;

}  // namespace kernmill::compiler::rates
