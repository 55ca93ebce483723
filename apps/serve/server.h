// The HTTP server. One thread moves bytes for every connection, and a few others decode and encode tensors.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>

#include "service.h"

namespace serve {

struct ServerSettings {
  std::string host;
  int port = 0;  // 0: any that is free.
  int64_t max_body_bytes = 0;
  int max_connections = 0;
  // For a whole request to arrive, for a whole response to leave, and for an idle connection.
  std::chrono::milliseconds timeout{0};
};

// Serves until SIGTERM or SIGINT, then answers every request that has begun to arrive, and returns. A second signal
// ends the process at once. `on_listening` is given the URL, and whether only this machine can reach it.
void run_server(Service& service, const ServerSettings& settings,
                const std::function<void(const std::string& url, bool is_loopback)>& on_listening);

}  // namespace serve
