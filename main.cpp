#include <string_view>

#include "api/serve.hpp"
#include "clients/cli/command_line.hpp"
#include "compiler/worker/worker_pool.hpp"

int main(int argc, char** argv) {
  // The daemon starts its workers as this same program. People have no use for the command, so no help lists
  // it.
  if (argc == 2 && std::string_view(argv[1]) == "worker") return kernmill::worker::run_worker();
  return kernmill::cli::run_command_line(argc, argv, kernmill::api::serve);
}
