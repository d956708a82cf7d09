// The commands that move entries between machines: export, import and keygen.

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <memory>

#include <fmt/core.h>
#include <openssl/evp.h>
#include <openssl/pem.h>

#include "clients/cli/files.hpp"
#include "clients/cli/report.hpp"
#include "clients/cli/selection.hpp"
#include "core/digest.hpp"
#include "core/error.hpp"
#include "core/workload.hpp"

namespace kernmill::cli {
namespace {

void write_bundle(const std::string& path, const std::string& bytes) {
  if (path != "-") {
    write_bytes(path, bytes);
  } else if (std::fwrite(bytes.data(), 1, bytes.size(), stdout) != bytes.size() || std::fflush(stdout) != 0) {
    throw UsageError(fmt::format("cannot write standard output: {}", std::strerror(errno)));
  }
}

/// A workload goes by its digest, since a manifest's workloads may be many or large.
Json in_short(const FileRequest& request, const std::string& file) {
  try {
    Json fields = {
        {"workload_sha256", sha256(Workload::parse(request.body.at("workload"), request.location).text())}};
    for (const char* name : kKeyFields) {
      if (request.body.contains(name)) fields[name] = request.body.at(name);
    }
    return fields;
  } catch (const Error& error) {
    throw UsageError(fmt::format("{}: {} (at {})", name_of(file), error.what(), error.pointer()));
  }
}

std::string bundle_of(const Context& context, const Selection& manifest) {
  const std::vector<FileRequest> requests = select_requests(manifest);
  Json body;
  for (const FileRequest& request : requests) body["requests"].push_back(in_short(request, manifest.file));
  try {
    return context.daemon.exchange("POST", "/v1/export", dump_json(body));
  } catch (const client::Problem& problem) {
    constexpr std::string_view kList = "/requests/";
    Json document = problem.document();
    const std::string pointer = text_of(document, "pointer");
    if (!pointer.starts_with(kList)) throw;
    const FileRequest& request = requests.at(std::stoul(pointer.substr(kList.size())));
    document["pointer"] = request.location;
    document["detail"] =
        fmt::format("{}: {}",
                    request.name.empty() ? fmt::format("{} (at {})", name_of(manifest.file), request.location)
                                         : request.name,
                    problem.what());
    throw client::Problem(problem.status(), document);
  }
}

/// `write` takes a BIO, and returns 1 if it succeeds.
std::string pem_of(const auto& write) {
  const std::unique_ptr<BIO, decltype(&BIO_free)> memory(BIO_new(BIO_s_mem()), BIO_free);
  if (!memory || write(memory.get()) != 1) throw std::runtime_error("OpenSSL cannot make an Ed25519 key");
  std::string text(BIO_ctrl_pending(memory.get()), '\0');
  BIO_read(memory.get(), text.data(), static_cast<int>(text.size()));
  return text;
}

}  // namespace

Status export_bundle(const Context& context, const std::string& path, const Selection& selection) {
  if (path == "-" && isatty(STDOUT_FILENO))
    throw UsageError("a bundle is binary; name a file, or use a pipe");
  const std::string bundle = selection.file.empty() ? context.daemon.exchange("POST", "/v1/export", "{}")
                                                    : bundle_of(context, selection);
  write_bundle(path, bundle);
  if (path == "-") return Status::ok;
  if (context.json) {
    print_json({{"file", path}, {"bytes", bundle.size()}});
  } else {
    print(fmt::format("Exported {} to {}\n", format_bytes(std::ssize(bundle)), path));
  }
  return Status::ok;
}

Status import_bundle(const Context& context, const std::string& path, bool replace) {
  const std::string route = replace ? "/v1/import?replace=true" : "/v1/import";
  const Json answer =
      parse_json(context.daemon.exchange("POST", route, read_bytes(path), "application/zstd"));
  if (context.json) {
    print_json(answer);
    return Status::ok;
  }
  const int64_t entries = answer.at("entries");
  const int64_t imported = answer.at("imported");
  const char* rest = replace ? "; the rest are so already"
                             : "; the rest are here already, or have been improved, pinned or deleted, which "
                               "--replace overrides";
  print(fmt::format("Imported {}{} of {}{}\n", replace ? "and pinned " : "", imported,
                    count_of(entries, "plan"), imported < entries ? rest : ""));
  return Status::ok;
}

Status make_key(const std::string& path) {
  const std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)> key(
      EVP_PKEY_Q_keygen(nullptr, nullptr, "ED25519"), EVP_PKEY_free);
  const std::string secret = pem_of([&](BIO* text) {
    return key ? PEM_write_bio_PrivateKey(text, key.get(), nullptr, nullptr, 0, nullptr, nullptr) : 0;
  });
  // Made apart from the writing, so that it is its owner's alone from the start, and replaces no other key.
  const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (file < 0) throw UsageError(fmt::format("cannot create {}: {}", path, std::strerror(errno)));
  close(file);
  try {
    write_bytes(path, secret);
  } catch (const UsageError&) {
    unlink(path.c_str());
    throw;
  }
  print(pem_of([&](BIO* text) { return PEM_write_bio_PUBKEY(text, key.get()); }));
  return Status::ok;
}

}  // namespace kernmill::cli
