// The blocks of a cluster run at the same time, and can read each other's shared memory. Hopper only.

// A barrier, after which all can read what each has written to its own shared memory.
INLINE void share_with_cluster() {
  __syncwarp();
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
  // A plain arrival would wait for a fence of the whole device.
  asm volatile("fence.release.sync_restrict::shared::cta.cluster;" ::: "memory");
  asm volatile("barrier.cluster.arrive.relaxed.aligned;\nbarrier.cluster.wait.aligned;" ::: "memory");
#else
  asm volatile("barrier.cluster.arrive.aligned;\nbarrier.cluster.wait.aligned;" ::: "memory");
#endif
}

// Where a block of the cluster has what this one has at `own`.
INLINE const float* in_block(const float* own, int rank) {
#if __CUDA_ARCH__ >= 900
  return (const float*)__cluster_map_shared_rank(own, rank);
#else
  return own;
#endif
}

// A block's shared memory must outlive its neighbours' reads, so each must have used what it has read.
// Relaxed, or it would wait for the stores too.
INLINE void leave_cluster() {
  __syncwarp();
  asm volatile("barrier.cluster.arrive.relaxed.aligned;\nbarrier.cluster.wait.aligned;" ::: "memory");
}

// A barrier, after which all may use the mbarriers that each has initialised.
INLINE void share_barriers_with_cluster() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  leave_cluster();
}
