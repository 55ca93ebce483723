#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <set>

#include "commands.h"
#include "console.h"
#include "load.h"
#include "serve/server.h"

namespace cli {
namespace {

// An empty token would let everyone in, which is never what someone who gives one means.
std::string token_of(const ServeArguments& arguments) {
  if (arguments.token_file.empty()) {
    const char* token = std::getenv("CAMSHAFT_SERVE_TOKEN");
    if (token != nullptr && *token == 0)
      throw UsageError("CAMSHAFT_SERVE_TOKEN is empty; set it to a token, or unset it");
    return token != nullptr ? token : "";
  }
  constexpr int kLongestToken = 8192;
  std::ifstream file(arguments.token_file);
  std::string token;
  file.width(kLongestToken);
  if (!(file >> token)) throw std::runtime_error(text("cannot read a token from '{}'", arguments.token_file));
  return token;
}

camshaft::BatcherSettings batcher_settings(const ServeArguments& arguments) {
  camshaft::BatcherSettings settings = camshaft_batcher_default_settings();
  if (arguments.batching == "always") settings.batching = CAMSHAFT_BATCHING_ALWAYS;
  if (arguments.batching == "never") settings.batching = CAMSHAFT_BATCHING_NEVER;
  settings.workers = arguments.workers;
  settings.max_delay_us = std::llround(arguments.max_delay_ms * 1000);
  settings.max_queue = arguments.max_queue;
  return settings;
}

std::string model_name(const std::string& file) { return std::filesystem::path(file).stem(); }

void add_model(serve::Service& service, const std::string& file, const Arguments& arguments) {
  camshaft::Options options = options_of(arguments);
  const camshaft::Engine engine(plan_of(file, arguments, options), options);
  const camshaft::Batcher batcher(engine, batcher_settings(arguments.serve));
  const std::string name = model_name(file);
  service.add_model(name, engine, batcher);
  if (arguments.quiet) return;
  const std::string obstacle = batcher.obstacle();
  tell("notice", obstacle.empty() ? text("'{}' runs in batches of up to {}", name, batcher.max_batch())
                                  : text("'{}' runs one request at a time: {}", name, obstacle));
}

}  // namespace

int serve_models(const Arguments& arguments) {
  const ServeArguments& given = arguments.serve;
  std::set<std::string> names;
  for (const std::string& file : given.files) {
    if (!names.insert(model_name(file)).second) {
      throw UsageError(text("two files would both be served as '{}'; rename one", model_name(file)));
    }
  }
  const std::string token = token_of(given);
  serve::Service service(token);
  for (const std::string& file : given.files) add_model(service, file, arguments);

  const serve::ServerSettings settings{given.host, given.port, int64_t{given.max_body_mb} << 20, given.max_connections,
                                       std::chrono::milliseconds(std::llround(given.timeout_seconds * 1000))};
  serve::run_server(service, settings, [&](const std::string& url, bool is_loopback) {
    if (!is_loopback && token.empty())
      tell("warning", "anyone who can reach this address may use it; see --token-file");
    print("listening on {}", url);
    std::fflush(stdout);
  });
  return kExitDone;
}

}  // namespace cli
