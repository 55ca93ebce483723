#include <csignal>
#include <cstdio>
#include <exception>

#include "arguments.h"
#include "console.h"

int main(int count, char** words) {
  // A file that outgrows its limit is then an error with a message, like a full disk.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    const std::optional<cli::Arguments> arguments = cli::parse_arguments(count, words);
    const int status = arguments ? arguments->command(*arguments) : cli::kExitDone;
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0)
      throw std::runtime_error("cannot write the standard output");
    return status;
  } catch (const cli::UsageError& error) {
    cli::tell("error", error.what());
    return cli::kExitUsage;
  } catch (const std::exception& error) {
    cli::tell("error", error.what());
    return cli::kExitFailed;
  }
}
