#pragma once

#include "tests/daemon/machine.hpp"

namespace kernmill::daemon {

class DaemonTest : public testing::Test, protected Machine {};

}  // namespace kernmill::daemon
