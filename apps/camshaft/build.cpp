#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <filesystem>

#include "commands.h"
#include "console.h"
#include "load.h"

namespace cli {
namespace {

namespace fs = std::filesystem;

// Better now than after minutes of tuning.
void require_writable(const Arguments& arguments) {
  std::error_code ignored;
  const fs::path plan = arguments.output;
  const fs::path folder = plan.has_parent_path() ? plan.parent_path() : ".";
  const auto refuse = [&](const std::string& why) {
    throw std::runtime_error(text("cannot write '{}': {}", plan.string(), why));
  };
  if (fs::equivalent(arguments.file, plan, ignored)) refuse("it is the model itself; give -o another name");
  if (fs::is_directory(plan, ignored) || !plan.has_filename()) refuse("it is a folder; give -o a file's name");
  if (!fs::exists(plan, ignored) && access(folder.c_str(), W_OK) != 0) refuse(std::generic_category().message(errno));
}

}  // namespace

int build(const Arguments& arguments) {
  const auto start = std::chrono::steady_clock::now();
  const camshaft::Options options = options_of(arguments);
  require_writable(arguments);
  camshaft::build(camshaft::Model::open(arguments.file), options).save(arguments.output);
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  std::error_code not_a_file;
  const auto bytes = static_cast<int64_t>(fs::file_size(arguments.output, not_a_file));
  if (!not_a_file) print("Wrote {} ({}) in {:.2f} s", arguments.output, bytes_text(bytes), elapsed.count());
  return kExitDone;
}

}  // namespace cli
