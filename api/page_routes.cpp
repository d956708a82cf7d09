// What is compiled into the program: the status page, /openapi.json and /schema.json.

#include <array>
#include <stdexcept>

#include <fmt/core.h>

#include "api/routes.hpp"

namespace kernmill::api {

std::string_view embedded_api_file(std::string_view path);

namespace routes {
namespace {

/// The page shows users' text. Should a bug ever treat some as HTML, the browser will refuse it.
constexpr const char* kPagePolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

constexpr auto kContentTypes = std::to_array<std::pair<std::string_view, std::string_view>>({
    {".js", "text/javascript; charset=utf-8"},
    {".css", "text/css; charset=utf-8"},
    {".svg", "image/svg+xml"},
});

Response file_response(std::string_view content_type, std::string_view path) {
  // After an upgrade a browser must not mix old scripts with new ones.
  return {.content_type = content_type,
          .body = std::string(embedded_api_file(path)),
          .headers = {{"Cache-Control", "no-cache"}, {"Content-Security-Policy", kPagePolicy}}};
}

}  // namespace

Response get_page(const Call&) { return file_response("text/html; charset=utf-8", "page/index.html"); }

Response get_page_file(const Call& call) {
  for (const auto& [suffix, content_type] : kContentTypes) {
    try {
      if (call.name.ends_with(suffix)) return file_response(content_type, fmt::format("page/{}", call.name));
    } catch (const std::out_of_range&) {
      break;
    }
  }
  throw Error(ErrorCode::not_found, fmt::format("the status page has no file {}", quote(call.name)));
}

Response get_openapi(const Call&) { return file_response("application/json", "openapi.json"); }
Response get_schema(const Call&) { return file_response("application/json", "schema.json"); }

}  // namespace routes
}  // namespace kernmill::api
