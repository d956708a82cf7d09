#include "compiler/worker/worker_pool.hpp"

int main() { return kernmill::worker::run_worker(); }
