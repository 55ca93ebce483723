#include "cuda/runtime/cache_hints.h"

#include <map>

#include "cuda/settled.h"
#include "lower/flow_runner.h"

namespace cam::cuda {
namespace {

// Constants that are neighbours in memory, or one weight that is an input.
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
  Stretch longest;
  for (const CompiledKernel& kernel : kernels) {
    for (const BufferId id : buffers_of(kernel)) {
      if (!is_settled(flow.buffers, id)) continue;
      const int64_t bytes = lower::buffer_bytes(flow.buffers[id]);
      if (bytes > most_bytes) continue;
      if (flow.buffers[id].is_constant()) {
        constants[static_cast<const std::byte*>(addresses[id])] = {id, round_up(bytes, lower::kBufferAlignment)};
      } else if (bytes > longest.bytes) {
        longest = {id, bytes};
      }
    }
  }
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

struct Reach {
  size_t lead = 0;  // In kernels that can prefetch.
  int64_t most_bytes = 0;
};

// The very next kernel may be loading its own weights already, so a kernel aims beyond it. But where most weights are
// so large that L2 could not hold three kernels' at once, it aims at the next.
Reach reach_for(std::span<const CompiledKernel> kernels, const lower::Flow& flow, const Target& target) {
  const Reach far{2, target.l2_bytes / 8};
  const Reach near{1, target.l2_bytes / 4};
  int64_t small_bytes = 0;
  int64_t large_bytes = 0;
  for (const CompiledKernel& kernel : kernels) {
    for (const BufferId id : buffers_of(kernel)) {
      const int64_t bytes = is_settled(flow.buffers, id) ? lower::buffer_bytes(flow.buffers[id]) : 0;
      if (bytes <= near.most_bytes) (bytes <= far.most_bytes ? small_bytes : large_bytes) += bytes;
    }
  }
  return large_bytes > 2 * small_bytes ? near : far;
}

// Weights are read once a run, so unless they all fit in L2 each layer would start by waiting for memory.
void aim_prefetches(std::vector<CompiledKernel>& kernels, const lower::Flow& flow, std::span<void* const> addresses,
                    const Target& target) {
  const Reach reach = reach_for(kernels, flow, target);
  std::vector<size_t> fetchers;
  for (size_t k = 0; k < kernels.size(); ++k) {
    if (!arguments_of(kernels[k], Argument::Kind::kPrefetch).empty()) fetchers.push_back(k);
  }
  for (size_t k = 0; k + reach.lead < fetchers.size(); ++k) {
    const size_t first = fetchers[k + reach.lead - 1] + 1;
    const auto ahead = std::span(kernels).subspan(first, fetchers[k + reach.lead] + 1 - first);
    const Stretch stretch = longest_stretch(ahead, flow, addresses, reach.most_bytes);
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

int64_t given_weight_bytes(const lower::Flow& flow) {
  if (!is_given_weights(flow.buffers)) return 0;
  int64_t bytes = 0;
  for (const lower::Buffer& buffer : flow.buffers) bytes += is_fixed_input(buffer) ? lower::buffer_bytes(buffer) : 0;
  return bytes;
}

}  // namespace

void give_cache_hints(CompiledProgram& program, std::span<void* const> addresses, const Target& target) {
  const int64_t weight_bytes = program.weight_bytes + given_weight_bytes(program.flow);
  for (int32_t segment = 0; segment < std::ssize(program.segments); ++segment) {
    if (segment == program.flow.setup) continue;
    std::vector<CompiledKernel>& kernels = program.segments[segment];
    if (weight_bytes > target.l2_bytes / 2) aim_prefetches(kernels, program.flow, addresses, target);
    alternate_directions(kernels);
  }
}

}  // namespace cam::cuda
