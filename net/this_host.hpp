#pragma once

#include <string_view>

namespace kernmill::net {

/// Whether a connection to this host of a URL stays within the machine. Looks up no name.
bool stays_on_this_host(std::string_view host);

}  // namespace kernmill::net
