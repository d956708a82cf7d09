// A CUDA driver with one integrated GPU in exclusive compute mode, which runs nothing. A lock on the file
// that NVIDIA_FAKE_LOCK names stands for its context.

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cstddef>
#include <cstdlib>
#include <map>
#include <string_view>

namespace {

int& context() {
  static int descriptor = -1;
  return descriptor;
}

template <typename T>
int give(T* place, T value) {
  *place = value;
  return 0;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): these are the driver's names.
extern "C" {

int cuDriverGetVersion(int* version) { return give(version, 13000); }
int cuDeviceGetCount(int* count) { return give(count, 1); }
int cuDeviceGet(int* device, int ordinal) { return give(device, ordinal); }
int cuDeviceTotalMem_v2(size_t* bytes) { return give(bytes, size_t{1} << 40); }

int cuDeviceGetName(char* name, int room) {
  std::string_view("Fake GPU").copy(name, room);
  return 0;
}

int cuDeviceGetAttribute(int* value, int which) {
  const std::map<int, int> known{{1, 1024}, {2, 1024}, {16, 4}, {18, 1}, {20, 3}, {75, 8}, {76, 7}};
  return give(value, known.contains(which) ? known.at(which) : 0);
}

/// The page cache has taken all the rest.
int cuMemGetInfo_v2(size_t* available, size_t* total) {
  *available = 4096;
  return cuDeviceTotalMem_v2(total);
}

int cuDevicePrimaryCtxRelease_v2() { return close(context()); }

int cuDevicePrimaryCtxRetain(void** handle) {
  constexpr int kDeviceUnavailable = 46;
  const char* lock = secure_getenv("NVIDIA_FAKE_LOCK");
  context() = lock != nullptr ? open(lock, O_RDONLY | O_CLOEXEC) : -1;
  if (flock(context(), LOCK_EX | LOCK_NB) == 0) return give<void*>(handle, &context());
  close(context());
  return kDeviceUnavailable;
}

int cuFuncGetAttribute(int* value) { return give(value, 1024); }

int cuInit() { return 0; }
int cuDeviceGetUuid_v2() { return 0; }
int cuStreamCreate() { return 0; }
int cuStreamSynchronize() { return 0; }
int cuMemAlloc_v2() { return 0; }
int cuMemcpyHtoDAsync_v2() { return 0; }
int cuModuleLoadData() { return 0; }
int cuModuleGetFunction() { return 0; }
int cuLaunchKernel() { return 0; }
int cuMemcpyDtoHAsync_v2() { return 0; }
}
// NOLINTEND(readability-identifier-naming)
