// A fuzzer cannot guess a digest, so they are filled in here. An input is either a bundle less its seal, or
// an index and its files with a form feed between them, where the index says $1 for the first file's digest.

#include <algorithm>

#include "cache/bundle.hpp"
#include "core/digest.hpp"
#include "tests/fuzz/fuzz.hpp"

namespace kernmill {
namespace {

using namespace std::string_literals;

constexpr size_t kMaxUnpackedBytes = size_t{4} << 20;

std::string sealed(std::string_view archive) {
  return std::string(archive) + "\x50\x2A\x4D\x18\x40\0\0\0"s + sha256(archive);
}

std::string packed(std::string_view input) {
  cache::Archive archive{.index = std::string(input.substr(0, input.find('\f')))};
  input.remove_prefix(archive.index.size());
  for (char number = '1'; !input.empty() && number <= '9'; ++number) {
    const std::string file(input.substr(1, input.find('\f', 1) - 1));
    input.remove_prefix(file.size() + 1);
    const std::string digest = archive.add(file);
    if (const size_t place = archive.index.find("$"s + number); place != std::string::npos)
      archive.index.replace(place, 2, digest);
  }
  return archive.pack();
}

}  // namespace

void fuzz(std::string_view input) {
  const bool is_archive = input.starts_with("\x28\xB5\x2F\xFD");
  const cache::Bundle bundle =
      cache::Bundle::unpack(is_archive ? sealed(input) : packed(input), kMaxUnpackedBytes);
  const cache::Bundle again = read_back([&] { return cache::Bundle::unpack(bundle.pack()); });
  require(std::ranges::equal(again.records, bundle.records, {}, &cache::Record::text, &cache::Record::text),
          "a bundle keeps its records when it is packed again");
}

}  // namespace kernmill
