// Runs graphs on the CPU back end, beside the reference interpreter.
#pragma once

#include <gtest/gtest.h>

#include <cstring>
#include <random>

#include "cpu/backend.h"
#include "ir/interpreter.h"
#include "support/graphs.h"

namespace cam::test {

using Tensors = std::vector<Tensor>;

struct Loaded {
  std::shared_ptr<const ir::Graph> graph;
  std::shared_ptr<const lower::Program> program;
  std::unique_ptr<lower::Executor> executor;

  explicit Loaded(ir::Graph source, int threads = 1) : graph(std::make_shared<ir::Graph>(std::move(source))) {
    program = cpu::open_device(threads)->load(graph, "", {})[0];
    executor = program->create_executor();
  }

  ir::Bindings symbols_for(const Tensors& inputs) const {
    ir::Bindings symbols(graph->symbols.size());
    for (size_t k = 0; k < inputs.size(); ++k) {
      for (int axis = 0; axis < inputs[k].rank(); ++axis) {
        if (const auto id = graph->body.parameters[k].dim(axis).as_symbol()) symbols[*id] = inputs[k].sizes()[axis];
      }
    }
    return symbols;
  }

  // Outputs start as garbage, and a guard after each must survive.
  Tensors run(const Tensors& inputs, lower::Executor* other = nullptr) const {
    constexpr int64_t kGuardBytes = 64;
    ir::Bindings symbols = symbols_for(inputs);
    std::vector<const void*> pointers;
    for (const Tensor& input : inputs) pointers.push_back(input.count() > 0 ? input.data() : nullptr);
    std::vector<std::string> memory(graph->body.results.size());
    const std::vector<void*> unset(memory.size());
    const std::function<void*(int, int64_t)> allocate = [&](int output, int64_t bytes) {
      return memory[output].assign(bytes + kGuardBytes, '\x7b').data();
    };
    lower::Executor& runner = other != nullptr ? *other : *executor;
    runner.run({symbols, pointers, unset, &allocate});
    runner.report_faults();
    Tensors outputs;
    for (size_t k = 0; k < memory.size(); ++k) {
      const ir::Value result = graph->body.results[k];
      Tensor& output = outputs.emplace_back(result.type(), ir::evaluate(result.shape(), symbols));
      if (output.count() > 0) std::memcpy(output.mutable_data(), memory[k].data(), output.byte_count());
      EXPECT_EQ(memory[k].substr(output.byte_count()), std::string(kGuardBytes, '\x7b'));
    }
    return outputs;
  }

  std::string tactics() const {
    std::string text;
    for (const lower::KernelInfo& kernel : program->kernels()) text += (text.empty() ? "" : "; ") + kernel.tactic;
    return text;
  }
};

inline void expect_matches(const Loaded& loaded, const Tensors& inputs, double tolerance = -1) {
  EXPECT_EQ(difference(loaded.run(inputs), ir::interpret(*loaded.graph, inputs), tolerance), "")
      << ir::print(*loaded.graph) << loaded.tactics();
}

inline void expect_matches(const std::string& text, const InputOptions& options = {}, double tolerance = -1) {
  const Loaded loaded(ir::parse(text));
  expect_matches(loaded, random_inputs(*loaded.graph, options), tolerance);
}

class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}
  int64_t operator()(int64_t low, int64_t high) { return low + static_cast<int64_t>(engine_() % (high - low + 1)); }
  std::string pick(const std::vector<std::string>& choices) { return choices[(*this)(0, std::ssize(choices) - 1)]; }

 private:
  std::mt19937_64 engine_;
};

}  // namespace cam::test
