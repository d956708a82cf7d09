// Records are most of what a bundle's reader parses. Without an archive round them, far more can be tried.

#include "cache/record.hpp"
#include "tests/fuzz/fuzz.hpp"

void kernmill::fuzz(std::string_view input) {
  const cache::Record record = cache::Record::parse(input);
  const cache::Record again = read_back([&] { return cache::Record::parse(record.text()); });
  require(again.rank() == record.rank(), "a record keeps its rank through its text");
  require(again.statement() == record.statement(), "its signature still covers the same");
}
