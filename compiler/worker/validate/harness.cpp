#include "compiler/worker/validate/harness.hpp"

#include <algorithm>
#include <limits>

namespace kernmill::worker {

std::string_view worker_file(std::string_view path);

namespace {

/// One launch counts its elements in 32 bits.
constexpr int64_t kSegment = int64_t{1} << 30;
constexpr int64_t kTableEntries = 1 << 16;
constexpr int64_t kReports = 1 << 14;
constexpr int64_t kBuckets = 32;

Scalar u32(int64_t value) { return {DType::uint32, value}; }
Scalar u64(uint64_t value) { return {DType::uint64, static_cast<int64_t>(value)}; }

int64_t block_of(const DeviceInfo& device) {
  return device.is_cpu ? 1 : std::min<int64_t>(device.limits.max_block[0], 256);
}

/// The kernels work in blocks of any size, and a compiled one may allow far fewer threads than its device.
int64_t block_of(const DeviceInfo& device, std::initializer_list<const runtime::Kernel*> kernels) {
  int64_t block = std::min(block_of(device), device.limits.max_block_threads);
  for (const runtime::Kernel* kernel : kernels) {
    if (const int64_t limit = kernel->traits().max_block_threads; limit > 0) block = std::min(block, limit);
  }
  return block;
}

}  // namespace

Source harness_source(const DeviceInfo& device) {
  return {.kernel = "paint",
          .text = (device.is_cpu ? "#define CPU\n" : "") + std::string(worker_file("validate/harness.cl")),
          .block = {block_of(device), 1, 1}};
}

// Renaming a kernel in harness.cl would change the digest under which bundles carry its binaries.
Harness::Harness(runtime::Device& device, const std::string& binary)
    : device_(device),
      fill_(device.load(binary, "paint")),
      scan_(device.load(binary, "survey")),
      gather_(device.load(binary, "gather")),
      block_(block_of(device.info(), {fill_.get(), scan_.get(), gather_.get()})),
      table_(device.allocate(kTableEntries * 8)),
      reports_(device.allocate(kReports * 4)) {}

void Harness::launch(runtime::Kernel& kernel, const DeviceSpan& span, int64_t first, int64_t count,
                     std::vector<Argument> arguments, runtime::MemoryHandle earlier) {
  const int64_t size = size_of(span.dtype);
  arguments.insert(arguments.begin(),
                   {BufferRef{"memory"}, u64(span.offset + first * size), u32(size), u32(count)});
  const DeviceInfo& info = device_.info();
  const int64_t most_threads = std::max(8 * info.limits.units, kBuckets) * block_of(info);
  const int64_t groups = std::min(ceil_div(count, info.is_cpu ? 4096 : block_), most_threads / block_);
  const runtime::Bindings buffers{{"memory", span.memory},
                                  {"table", table_.get()},
                                  {"reports", reports_.get()},
                                  {"earlier", earlier != nullptr ? earlier : table_.get()}};
  kernel.launch({.grid = {groups, 1, 1}, .block = {block_, 1, 1}, .args = std::move(arguments)}, buffers,
                device_.queue());
}

int64_t Harness::launch_fill(const Fill& fill, std::optional<int64_t> first_report) {
  const DeviceSpan& span = fill.span;
  const Pattern constant{.keep = 0};
  const Pattern& pattern = fill.pattern != nullptr ? *fill.pattern : constant;
  uint64_t rest = fill.bits;
  if (fill.pattern != nullptr) {
    std::vector<uint64_t> table(pattern.choices.size());
    for (size_t i = 0; i < table.size(); ++i) table[i] = pattern.bits_of(i, span.dtype);
    device_.write(table_.get(), 0, std::as_bytes(std::span(table)));
    rest = bits_of(span.dtype, pattern.rest);
  }
  for (int64_t first = 0; first < span.count; first += kSegment) {
    launch(*fill_, span, first, std::min(kSegment, span.count - first),
           {u64(first), BufferRef{"table"}, u32(std::ssize(pattern.choices) - 1), u32(pattern.seed),
            u64(pattern.keep), u64(pattern.period), u64(pattern.edge), u64(rest), u32(first_report ? 1 : 0),
            BufferRef{"reports"}, u32(first_report.value_or(0) + first / kSegment)});
  }
  return ceil_div(span.count, kSegment);
}

void Harness::fill(const Fill& fill) { launch_fill(fill, std::nullopt); }

void Harness::clear_reports(int64_t count) { fill({.span = {reports_.get(), 0, DType::uint32, count}}); }

std::vector<uint32_t> Harness::read_reports(int64_t count) {
  std::vector<uint32_t> reports(count);
  device_.read(reports_.get(), 0, std::as_writable_bytes(std::span(reports)));
  return reports;
}

std::optional<Harness::Mismatch> Harness::verify(std::span<const Fill> fills) {
  clear_reports(kReports);
  std::vector<Mismatch> starts;
  for (size_t i = 0; i < fills.size(); ++i) {
    const int64_t used = launch_fill(fills[i], std::ssize(starts));
    for (int64_t segment = 0; segment < used; ++segment) starts.push_back({i, segment * kSegment});
  }
  const std::vector<uint32_t> reports = read_reports(std::ssize(starts));
  for (size_t i = 0; i < reports.size(); ++i) {
    if (reports[i] != 0) return Mismatch{starts[i].fill, starts[i].index + ~reports[i]};
  }
  return std::nullopt;
}

Suspicion::Suspicion(DType dtype, const std::optional<Baseline>& baseline) {
  if (!is_float(dtype)) return;
  infinity = bits_of(dtype, std::numeric_limits<double>::infinity());
  if (baseline) least = std::max<uint64_t>(bits_of(dtype, baseline->least), 1);
  slack = size_of(dtype) <= 2 ? 1 : 256;
}

ScanResult Harness::scan(const DeviceSpan& span, uint64_t poison, const std::optional<Baseline>& baseline) {
  constexpr int64_t kUsed = 1 + 2 * kBuckets;
  const auto [infinity, least, slack] = Suspicion(span.dtype, baseline);
  ScanResult scan;
  for (int64_t first = 0; first < span.count; first += kSegment) {
    clear_reports(kUsed);
    launch(*scan_, span, first, std::min(kSegment, span.count - first),
           {u64(first), u64(poison), u64(infinity), u32(baseline ? 1 : 0), BufferRef{"earlier"}, u64(least),
            u64(slack), BufferRef{"reports"}},
           baseline ? baseline->memory : nullptr);
    const std::vector<uint32_t> reports = read_reports(kUsed);
    if (reports[0] != 0 && !scan.unwritten) scan.unwritten = first + ~reports[0];
    for (int64_t bucket = 1; bucket <= kBuckets; ++bucket) {
      if (reports[bucket] != 0) scan.suspects.push_back(first + ~reports[bucket]);
      scan.checksum += reports[bucket + kBuckets];
    }
  }
  std::ranges::sort(scan.suspects);
  return scan;
}

std::vector<uint64_t> Harness::gather(const DeviceSpan& span, std::span<const int64_t> indices) {
  std::vector<uint64_t> bits(indices.size());
  for (size_t done = 0; done < indices.size(); done += kTableEntries) {
    const size_t count = std::min<size_t>(indices.size() - done, kTableEntries);
    device_.write(table_.get(), 0, std::as_bytes(indices.subspan(done, count)));
    launch(*gather_, span, 0, static_cast<int64_t>(count), {BufferRef{"table"}});
    device_.read(table_.get(), 0, std::as_writable_bytes(std::span(bits).subspan(done, count)));
  }
  return bits;
}

}  // namespace kernmill::worker
