// An NVML whose GPU is in exclusive mode, and has one compute program and two graphics programs.

namespace {

int too_little_room(unsigned* count, unsigned needed) {
  constexpr int kInsufficientSize = 7;
  *count = needed;
  return kInsufficientSize;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): these are the library's names.
extern "C" {

int nvmlInit_v2() { return 0; }
int nvmlDeviceGetHandleByUUID() { return 0; }
int nvmlDeviceGetUtilizationRates() { return 0; }

int nvmlDeviceGetComputeMode(void* /*device*/, int* mode) {
  *mode = 3;
  return 0;
}

int nvmlDeviceGetComputeRunningProcesses_v3(void* /*device*/, unsigned* count) {
  return too_little_room(count, 1);
}
int nvmlDeviceGetGraphicsRunningProcesses_v3(void* /*device*/, unsigned* count) {
  return too_little_room(count, 2);
}
}
// NOLINTEND(readability-identifier-naming)
