// From OpenCL source to a binary that needs nothing but a launch's arguments.

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <system_error>

#include <fmt/format.h>

#include "runtime/build_log.hpp"
#include "runtime/opencl_driver.hpp"
#include "runtime/signature.hpp"

namespace kernmill::runtime::opencl {
namespace {

namespace fs = std::filesystem;

/// A source's headers as files, which is the only way that clBuildProgram takes them.
class HeaderFolder {
 public:
  HeaderFolder() {
    std::string name = fs::temp_directory_path() / "kernmill-XXXXXX";
    if (mkdtemp(name.data()) == nullptr) fail("create a folder for the headers");
    // Drivers split their options at spaces.
    path_ = name.find(' ') == std::string::npos ? fs::path(name) : fs::proximate(name);
  }
  ~HeaderFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }
  HeaderFolder(const HeaderFolder&) = delete;
  HeaderFolder& operator=(const HeaderFolder&) = delete;

  const fs::path& path() const { return path_; }

  void add(const fs::path& name, const std::string& text) const {
    if (name.is_absolute() || std::count(name.begin(), name.end(), "..") > 0) {
      throw DeviceError(Fault::kernel,
                        fmt::format("header '{}' must be a relative path without ..", name.string()));
    }
    std::error_code ignored;
    fs::create_directories((path_ / name).parent_path(), ignored);
    if (!(std::ofstream(path_ / name, std::ios::binary) << text << std::flush))
      fail("write the header " + name.string());
  }

 private:
  [[noreturn]] static void fail(const std::string& what) {
    throw DeviceError(Fault::environment,
                      fmt::format("cannot {}: {}", what, std::generic_category().message(errno)));
  }

  fs::path path_;
};

void erase_all(std::string& text, const std::string& part) {
  for (size_t at = text.find(part); at != std::string::npos; at = text.find(part, at))
    text.erase(at, part.size());
}

/// Drivers split their options at spaces, so "-DT=unsigned int" must reach them as a line of source. Empty
/// for any other option, and for several in one string.
std::string definition_in(std::string_view option) {
  const size_t equals = option.find('=');
  if (!option.starts_with("-D") || equals == std::string_view::npos) return {};
  const std::string value = trimmed(std::string(option.substr(equals + 1)));
  if (value.find(' ') == std::string::npos || value.starts_with('"')) return {};
  for (size_t at = option.find(" -"); at != std::string_view::npos; at = option.find(" -", at + 1)) {
    if (at + 2 < option.size() && std::isalpha(static_cast<unsigned char>(option[at + 2])) != 0) return {};
  }
  return fmt::format("#define {} {}\n", option.substr(2, equals - 2), value);
}

/// PoCL makes machine code for one work-group size, in one form for narrow grids and one for wide. A client
/// compiles the form that the binary lacks at its first launch. PoCL 3 reads this setting once in a process,
/// and builds only its first form, so the usual one leads. Other drivers ignore it.
void ask_pocl_to_specialise(const Dim3& block) {
  const std::string forms = fmt::format("{0}-goffs0-smallgrid,{0}-goffs0", fmt::join(block, "-"));
  setenv("POCL_BINARY_SPECIALIZE_WG", forms.c_str(), 1);
}

std::string binary_of(cl_program program) {
  size_t size = 0;
  const auto get = KERNMILL_CL(clGetProgramInfo);
  check(get(program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, nullptr), "clGetProgramInfo");
  if (size == 0) throw DeviceError(Fault::environment, "the OpenCL driver gives no program binaries");
  std::string binary(size, '\0');
  std::array<char*, 1> targets{binary.data()};
  check(get(program, CL_PROGRAM_BINARIES, sizeof targets, static_cast<void*>(targets.data()), nullptr),
        "clGetProgramInfo");
  return binary;
}

/// PoCL has a macro for each built-in function, which also renames a user's kernel of that name.
std::string name_in(cl_program program, const std::string& kernel) {
  const std::string renamed = "_cl_" + kernel;
  return (';' + kernel_names(program) + ';').find(';' + renamed + ';') != std::string::npos ? renamed
                                                                                            : kernel;
}

std::string_view address_space_of(cl_kernel kernel, cl_uint index) {
  switch (query<cl_uint>(KERNMILL_CL(clGetKernelArgInfo), kernel, index, CL_KERNEL_ARG_ADDRESS_QUALIFIER)) {
    case CL_KERNEL_ARG_ADDRESS_GLOBAL: return "__global ";
    case CL_KERNEL_ARG_ADDRESS_CONSTANT: return "__constant ";
    default: return {};
  }
}

/// A kernel with the source's parameters less its `__local` pointers, which declares that memory and calls
/// it.
std::string provider_of_locals(const std::string& name, const Source& source, cl_kernel kernel,
                               cl_device_id device) {
  const std::vector<Parameter> parameters = parameters_of(kernel);
  if (std::ranges::count(parameters, "", &Parameter::type) > 0) {
    throw DeviceError(Fault::kernel,
                      "this driver does not tell a kernel's parameters, so none can have the role local; "
                      "declare the __local array in the kernel's body");
  }
  std::string arrays;
  for (const auto& [position, bytes] : source.local_bytes) {
    if (position >= parameters.size() || !parameters[position].type.starts_with("__local")) {
      throw DeviceError(
          Fault::kernel,
          fmt::format("argument {} has the role local, and kernel '{}' takes no __local pointer there",
                      position + 1, source.kernel));
    }
    arrays += fmt::format("  __local char kernmill_{}[{}] __attribute__((aligned(128)));\n", position,
                          std::max<int64_t>(bytes, 1));
  }
  std::vector<std::string> kept;
  std::vector<std::string> passed;
  for (cl_uint i = 0; i < parameters.size(); ++i) {
    const bool provided = source.local_bytes.contains(i);
    passed.push_back(fmt::format("{}kernmill_{}", provided ? "(__local void*)" : "", i));
    if (!provided)
      kept.push_back(fmt::format("{}{} {}", address_space_of(kernel, i), parameters[i].type, passed[i]));
  }
  const std::optional<Dim3> block = required_block_of(kernel, device);
  return fmt::format(
      "__kernel {}void {}({}) {{\n{}  {}({});\n}}\n",
      block ? fmt::format("__attribute__((reqd_work_group_size({}))) ", fmt::join(*block, ", ")) : "", name,
      fmt::join(kept, ", "), arrays, source.kernel, fmt::join(passed, ", "));
}

/// One source on its way to a binary. What only the compiler can tell of a user's kernel is added to its text
/// after a first build.
class Compilation {
 public:
  Compilation(cl_context context, cl_device_id device, const Source& source)
      : context_(context), device_(device), source_(source) {}

  Compiled run() && {
    try {
      prepare();
      compiled_.binary = make_binary();
    } catch (const DeviceError& error) {
      if (error.fault() != Fault::kernel) throw;
      compiled_.log = trimmed(compiled_.log + "\n" + error.what());
    }
    if (headers_) erase_all(compiled_.log, headers_->path().string() + "/");
    compiled_.log = with_directed_lines(compiled_.log, text_);
    return std::move(compiled_);
  }

 private:
  void prepare() {
    for (const std::string& option : source_.options) {
      const std::string definition = definition_in(option);
      text_ += definition;
      if (definition.empty()) options_ += " " + option;
    }
    // Without this line, messages name the driver's temporary file.
    text_ += "#line 1 \"kernel.cl\"\n" + source_.text;
    if (source_.headers.empty()) return;
    options_ += " -I" + headers_.emplace().path().string();
    for (const auto& [name, text] : source_.headers) headers_->add(name, text);
  }

  std::optional<std::string> make_binary() {
    if (!build()) return std::nullopt;
    compiled_.kernel = name_in(program_.get(), source_.kernel);
    if (!source_.local_bytes.empty()) {
      const std::string name = source_.kernel + "_with_locals";
      if (!build_with(provider_of_locals(name, source_, entry_point().get(), device_))) return std::nullopt;
      compiled_.kernel = name;
    }
    const std::vector<Parameter> parameters = parameters_of(entry_point().get());
    ask_pocl_to_specialise(source_.block);
    std::string binary = binary_of(program_.get());
    if (!source_.from_user || tells_parameters(binary, parameters)) return binary;
    return build_with(signature_kernel(parameters)) ? std::optional(binary_of(program_.get())) : std::nullopt;
  }

  /// OpenCL promises the parameters' types only of a program that was built from source.
  bool tells_parameters(const std::string& binary, const std::vector<Parameter>& parameters) const {
    if (ptx_parameters(binary, compiled_.kernel)) return true;
    const KernelTraits loaded = load_kernel(context_, device_, binary, compiled_.kernel)->traits();
    return std::ranges::equal(loaded.parameters.value(), parameters, {}, &Parameter::type, &Parameter::type);
  }

  bool build_with(const std::string& more) {
    text_ += "\n\n" + more;
    return build();
  }

  /// False if the log says why not.
  bool build() {
    const char* start = text_.c_str();
    cl_int code = CL_SUCCESS;
    program_.reset(KERNMILL_CL(clCreateProgramWithSource)(context_, 1, &start, nullptr, &code));
    check(code, "clCreateProgramWithSource");
    code = KERNMILL_CL(clBuildProgram)(program_.get(), 1, &device_, options_.c_str(), nullptr, nullptr);
    compiled_.log = build_log(program_.get(), device_);
    if (code == CL_BUILD_PROGRAM_FAILURE && !compiled_.log.empty()) return false;
    check(code, "clBuildProgram");
    return true;
  }

  Owned<cl_kernel> entry_point() const { return create_kernel(program_.get(), compiled_.kernel); }

  cl_context context_;
  cl_device_id device_;
  const Source& source_;
  std::string text_;
  std::string options_ = "-cl-kernel-arg-info";
  std::optional<HeaderFolder> headers_;
  Owned<cl_program> program_{nullptr, KERNMILL_CL(clReleaseProgram)};
  Compiled compiled_;
};

}  // namespace

Compiled compile(cl_context context, cl_device_id device, const Source& source) {
  return Compilation(context, device, source).run();
}

}  // namespace kernmill::runtime::opencl
