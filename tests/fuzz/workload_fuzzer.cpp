#include <span>

#include <nlohmann/json.hpp>

#include "core/workload.hpp"
#include "tests/fuzz/fuzz.hpp"

void kernmill::fuzz(std::string_view input) {
  const Workload workload = Workload::parse(parse_json(input));
  const Workload again = read_back([&] { return Workload::parse(parse_json(workload.text())); });
  require(again.key() == workload.key(), "the canonical text has the same key");
  require(again.sizeless_key() == workload.sizeless_key(), "the canonical text has the same neighbours");
  require(effort_of(workload).bytes >= 0, "sizes add up without overflow");
  if (const auto batch = workload.batch()) {
    require(read_back([&] { return workload.with_batch(*batch); }).key() == workload.key(),
            "its own batch size changes nothing");
  }
  if (is_custom(workload)) return;
  require(again.outputs() == workload.outputs(), "the canonical text has the same results");
  const Workload largest = read_back([&] { return workload.at(largest_sizes(workload.ranges())); });
  for (size_t i = 0; i < workload.outputs().size(); ++i) {
    require(largest.outputs().at(i).shape == workload.outputs()[i].shape,
            "a shape's formula gives that shape");
    read_back([&] { return workload.only(std::span(&workload.outputs()[i].name, 1)); });
  }
  for (const Variation variation : {Variation::batch, Variation::all_sizes})
    read_back([&] { return workload.graph_with(variation); });
}
