#include "core/source_variants.hpp"

#include "core/limits.hpp"
#include "tests/core/helpers.hpp"

namespace kernmill {
namespace {

Workload kernel_of(const std::string& source, const std::string& header) {
  Json json = json_of(
      "{'op': 'custom', 'kernel': 'k', 'grid': [1], 'block': [1],"
      " 'args': [{'name': 'y', 'role': 'output', 'shape': [1]}]}");
  json["source"]["opencl"] = source;
  json["headers"]["h.h"] = header;
  Json reference = json;
  json["reference"] = std::move(reference);
  return Workload::parse(json);
}

bool finds(const Workload& asked, const Workload& stored) {
  return std::ranges::count(source_variants(asked), stored.key(), &Workload::key) == 1;
}

TEST(SourceVariants, LeadFromEachWayOfSavingAKernelToEveryOther) {
  const std::vector<std::string> texts{"a\nb\n", "a\nb", "a\r\nb\r\n", "a\r\nb",
                                       std::string("\xEF\xBB\xBF") + "a\r\nb\r\n"};
  for (const std::string& asked : texts) {
    for (const std::string& stored : texts)
      EXPECT_TRUE(finds(kernel_of(asked, asked), kernel_of(stored, stored)));
  }
  EXPECT_TRUE(finds(kernel_of("a\r\nb", "c\r\n"), kernel_of("a\nb", "c\n")));
  EXPECT_TRUE(finds(kernel_of("a\r\nb", "c\n"), kernel_of("a\nb\n", "c\n")));
}

TEST(SourceVariants, LeadToNoOtherCode) {
  for (const char* other : {"ab\n", "a b\n", "a\n\nb\n"})
    EXPECT_FALSE(finds(kernel_of("a\nb\n", ""), kernel_of(other, ""))) << other;
  EXPECT_EQ(source_variants(workload_of("'op': 'softmax', 'inputs': {'x': [4]}")).size(), 1);
  EXPECT_EQ(source_variants(kernel_of(std::string(kMaxSourceBytes, 'a'), "")).size(), 1);
}

}  // namespace
}  // namespace kernmill
