// A block is TEAMS teams of LANES threads, and a team shares one sum. Lanes are neighbouring threads if the
// sum runs along memory; if it runs across, teams are, so that loads are coalesced either way.
//
// Given: LANES, a power of two, and LANES_ADJACENT. With WHOLES, there are functions for integers too.

#define TEAMS (THREADS / LANES)
#define LANE_DISTANCE (LANES_ADJACENT ? 1 : TEAMS)
#define LANE (THREAD / LANE_DISTANCE % LANES)
#define TEAM (LANES_ADJACENT ? THREAD / LANES : THREAD % TEAMS)

// A kernel declares room for team_combine() with these.
#if LANES > 1
#define DECLARE_EXCHANGE_OF(type, name, count) SHARED type name[(count) * THREADS]
#else
#define DECLARE_EXCHANGE_OF(type, name, count) LOCAL type* name = 0
#endif
#define DECLARE_EXCHANGE(name, count) DECLARE_EXCHANGE_OF(float, name, count)

#include "combine.cl"

// Lanes that a warp's shuffles do not reach are combined through shared memory.
#ifdef __CUDACC__
#define NEAREST_APART (LANE_DISTANCE > 32 ? LANE_DISTANCE : 32)
#else
#define NEAREST_APART LANE_DISTANCE
#endif
#define LANES_APART (LANE_DISTANCE * LANES / NEAREST_APART)
#define MOST_PARTS (LANES_APART > 1 ? LANES_APART : 1)

#define VALUE float
#define TYPED(name) name
#include "team_combine.cl"

#if WHOLES
#define VALUE int64
#define TYPED(name) name##_whole
#include "team_combine.cl"
#endif

// A lane takes STEPS steps. It sums them in chunks of about the square root of that, since a float32 that
// has grown large loses what is added to it.
#define FOR_EACH_CHUNK(chunk) for (index_t chunk = 0; chunk < STEPS; chunk += CHUNK)
#define FOR_EACH_STEP(step, chunk) \
  for (index_t step = chunk; step < index_min(chunk + CHUNK, STEPS); step += UNROLL)
