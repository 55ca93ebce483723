#include "cuda/runtime/cache_hints.h"

#include <map>

#include "lower/flow_runner.h"

namespace cam::cuda {
namespace {

// Constants that are neighbours in memory.
struct Stretch {
  BufferId first = 0;
  int64_t bytes = 0;
};

std::vector<Argument*> arguments_of(CompiledKernel& kernel, Argument::Kind kind) {
  std::vector<Argument*> found;
  for (Variant& variant : kernel.variants) {
    for (Launch& launch : variant.launches) {
      for (Argument& argument : launch.arguments) {
        if (argument.kind == kind) found.push_back(&argument);
      }
    }
  }
  return found;
}

// Constants lie in order of first use, so those of consecutive kernels usually form one stretch. A large one is left
// out: it is a table of which little is read, or its kernel is bound by memory whenever it is fetched.
Stretch longest_stretch(std::span<const CompiledKernel> kernels, const lower::Flow& flow,
                        std::span<void* const> addresses, int64_t most_bytes) {
  std::map<const std::byte*, Stretch> constants;
  for (const CompiledKernel& kernel : kernels) {
    for (const BufferId id : buffers_of(kernel)) {
      if (!flow.buffers[id].is_constant()) continue;
      const int64_t bytes = round_up(lower::buffer_bytes(flow.buffers[id]), lower::kBufferAlignment);
      if (bytes <= most_bytes) constants[static_cast<const std::byte*>(addresses[id])] = {id, bytes};
    }
  }
  Stretch longest;
  Stretch current;
  const std::byte* end = nullptr;
  for (const auto& [start, constant] : constants) {
    const bool continues = start == end && current.bytes + constant.bytes <= most_bytes;
    current = continues ? Stretch{current.first, current.bytes + constant.bytes} : constant;
    end = start + constant.bytes;
    if (current.bytes > longest.bytes) longest = current;
  }
  return longest;
}

// Weights are read once a run, so unless they all fit in L2 each layer would start by waiting for memory.
void aim_prefetches(std::vector<CompiledKernel>& kernels, const lower::Flow& flow, std::span<void* const> addresses,
                    const Target& target) {
  constexpr size_t kLead = 2;  // The very next kernel may be loading its own already.
  std::vector<size_t> fetchers;
  for (size_t k = 0; k < kernels.size(); ++k) {
    if (!arguments_of(kernels[k], Argument::Kind::kPrefetch).empty()) fetchers.push_back(k);
  }
  for (size_t k = 0; k + kLead < fetchers.size(); ++k) {
    const size_t first = fetchers[k + kLead - 1] + 1;
    const auto ahead = std::span(kernels).subspan(first, fetchers[k + kLead] + 1 - first);
    const Stretch stretch = longest_stretch(ahead, flow, addresses, target.l2_bytes / 8);
    for (Argument* argument : arguments_of(kernels[fetchers[k]], Argument::Kind::kPrefetch)) {
      argument->buffer = stretch.first;
      argument->value = stretch.bytes;
    }
  }
}

// Of a tensor that is larger than L2, the end that was written last is still there, so the next kernel starts from it.
// Each run of kernels that can go backwards does so in turn.
void alternate_directions(std::vector<CompiledKernel>& kernels) {
  bool backwards = false;
  for (CompiledKernel& kernel : kernels) {
    const std::vector<Argument*> arguments = arguments_of(kernel, Argument::Kind::kBackwards);
    backwards = !arguments.empty() && !backwards;
    for (Argument* argument : arguments) argument->value = backwards ? 1 : 0;
  }
}

}  // namespace

void give_cache_hints(CompiledProgram& program, std::span<void* const> addresses, const Target& target) {
  for (int32_t segment = 0; segment < std::ssize(program.segments); ++segment) {
    if (segment == program.flow.setup) continue;
    std::vector<CompiledKernel>& kernels = program.segments[segment];
    if (program.weight_bytes > target.l2_bytes / 2) aim_prefetches(kernels, program.flow, addresses, target);
    alternate_directions(kernels);
  }
}

}  // namespace cam::cuda
