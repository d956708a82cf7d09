#include "compiler/families/custom_files.hpp"

#include <gmock/gmock.h>

#include "core/error.hpp"

namespace kernmill::compiler {
namespace {

using testing::HasSubstr;
using testing::Not;

CustomKernel kernel_with(const std::string& source) { return {.source = {{Backend::opencl, source}}}; }

std::string compiled_text(const CustomKernel& kernel) {
  return self_contained(kernel, Backend::opencl).source.at(Backend::opencl);
}

auto is_refused_at(const std::string& pointer) {
  return testing::Throws<Error>(testing::Property(&Error::pointer, pointer));
}

TEST(CustomFiles, NoOptionNamesAPathOfTheMachine) {
  CustomKernel kernel = kernel_with("");
  for (const char* option :
       {"-I/opt/x", "-I /opt/x", "/opt/x", "-I..", "-I../x", "-Ix/../..", "-I\"/opt/x\"",
        "--include-path=/opt/x", "-include /opt/x.h", "-include/opt/x.h", "-isystem../x",
        "--pre-include=/opt/x.h", "--pre-include=../x.h", "@/opt/flags", "-DN=1 -I /opt/x"}) {
    kernel.options = {"-w", option};
    EXPECT_THAT([&] { compiled_text(kernel); }, is_refused_at("/workload/options/1")) << option;
  }
  kernel.options = {"-I.", "-Iutil/math", "--pre-include=util/x.h", "-DHALF=N /2", "-cl-std=CL1.2"};
  EXPECT_EQ(self_contained(kernel, Backend::opencl).options, kernel.options);
}

TEST(CustomFiles, AnIncludeFromOutsideBecomesAnErrorOnItsLine) {
  for (const std::string text :
       {"#include \"/opt/x.h\"\n", " # include</opt/x.h>\r\n", "%:include \"../x.h\"",
        "/* a */ #/* b */include_next <a/../../x.h>\n", "#include \\\n\"/opt/x.h\"\n",
        "#define FILE \"/opt/x.h\"\n#include FILE\n", "#include QUOTED(/opt/x.h)\n"}) {
    const std::string compiled = compiled_text(kernel_with(text));
    EXPECT_THAT(compiled, testing::AllOf(HasSubstr("#error"), Not(HasSubstr("include")))) << text;
    EXPECT_EQ(std::ranges::count(compiled, '\n'), std::ranges::count(text, '\n')) << text;
  }
  CustomKernel kernel = kernel_with("#include FILE\n");
  kernel.options = {"-DFILE=\"/opt/x.h\""};
  EXPECT_THAT(compiled_text(kernel), HasSubstr("#error"));
  kernel.options.clear();
  kernel.knobs["FILE"] = {"\"a.h\"", "\"../b.h\""};
  EXPECT_THAT(compiled_text(kernel), HasSubstr("#error"));
}

TEST(CustomFiles, IncludesAmongTheHeadersStayAsTheyAre) {
  CustomKernel kernel = kernel_with("#include <cuda_fp16.h>\n#include VARIANT\n// #include <x> a / b");
  EXPECT_EQ(compiled_text(kernel), kernel.source[Backend::opencl]);
  kernel.headers = {{"a/b.h", "#include \"../c.h\""}, {"c.h", "#include \"../c.h\""}};
  const CustomKernel contained = self_contained(kernel, Backend::opencl);
  EXPECT_EQ(contained.headers.at("a/b.h"), kernel.headers["a/b.h"]);
  EXPECT_THAT(contained.headers.at("c.h"), HasSubstr("#error"));
}

TEST(CustomFiles, HeadersThatCannotShareAFolderAreRefused) {
  CustomKernel kernel = kernel_with("");
  for (const char* other : {"util", "util/m.h/n.h", "util//m.h", "util/./m.h"}) {
    kernel.headers = {{"util/m.h", ""}, {other, ""}};
    EXPECT_THAT([&] { compiled_text(kernel); }, is_refused_at("/workload/headers")) << other;
  }
}

}  // namespace
}  // namespace kernmill::compiler
