#include <array>
#include <set>
#include <thread>

#include "cuda/compiled.h"
#include "cuda/runtime/emulated.h"
#include "cuda/runtime/graph_cache.h"
#include "ir/builder.h"
#include "lower/custom_op.h"

namespace cam::cuda {
namespace {

// Four kernels, of which only the first and the last touch the caller's memory.
constexpr std::string_view kChain = R"(
  symbol n 0:2:100
  input x: f32[n,8]
  w = random f32[8,8]
  a = mat_mul x, w
  b = mat_mul a, w
  c = mat_mul b, w
  y = mat_mul c, w
  output y
)";
constexpr double kTf32 = 0.01;

test::InputOptions rows(int64_t count, uint64_t seed = 1) { return {.symbols = {{"n", count}}, .seed = seed}; }

TEST(Executor, LaunchesANewShapeDirectlyAndARecurringOneAsAGraph) {
  const Model model(kChain);
  Call call(model);
  const Counter direct("direct_launches");
  const Counter graphs("graph_launches");
  const Counter dependent("dependent_kernels");
  for (int run = 0; run < 5; ++run) EXPECT_EQ(call.run_and_compare(*model.executor, kTf32), "");
  EXPECT_EQ(direct(), 2 * 4);
  EXPECT_EQ(graphs(), 3);
  EXPECT_EQ(dependent(), 2 * 4 + 3 * 3);
}

TEST(Executor, NewPointersUpdateOnlyTheNodesThatHoldThem) {
  const Model model(kChain);
  Call first(model, rows(2, 1));
  Call second(model, rows(2, 2));
  for (int run = 0; run < 3; ++run) model.executor->run(first.arguments());
  const Counter built("instantiations");
  const Counter patches("patches");
  EXPECT_EQ(second.run_and_compare(*model.executor, kTf32), "");
  EXPECT_EQ(patches(), 2);
  EXPECT_EQ(second.run_and_compare(*model.executor, kTf32), "");
  EXPECT_EQ(patches(), 2);
  EXPECT_EQ(first.run_and_compare(*model.executor, kTf32), "");
  EXPECT_EQ(built(), 0);
}

TEST(Executor, WeightsThatAreInputsAreLoadedEarlyButNotBeforeEarlierWorkEnds) {
  std::string text = "input a0: f16[64,64]";
  for (int k = 0; k < 8; ++k) text += str(", w{}: f16[64,64]", k);
  for (int k = 0; k < 8; ++k) text += str("\np{0} = mat_mul a{0}, w{0} transpose_b=true; a{1} = div p{0}, 4", k, k + 1);
  const Model model(text + "\noutput a8");
  EXPECT_PRED2(contains, model.tactics(), "wgmma_gemm");
  Call first(model);
  Call second(model, {.seed = 2});
  const Counter dependent("dependent_kernels");
  model.executor->run(first.arguments());
  lower::Run run = second.arguments();
  std::vector<const void*> inputs(run.inputs.begin(), run.inputs.end());
  inputs[1] = first.arguments().outputs[0];
  run.inputs = inputs;
  model.executor->run(run);  // The emulator refuses an early load of what the first run is writing.
  EXPECT_EQ(dependent(), 2 * 7);
  for (Call* call : {&first, &second}) EXPECT_EQ(call->run_and_compare(*model.executor, 0.02), "");
}

TEST(Executor, OneGraphServesEveryTokenThoughTheMaskGrows) {
  const Model model(R"(symbol length 1:64:64
                       input mask: f32[1,length], x: f32[1,8], cache: f32[16,8], at: i64[1,1]
                       w = random f32[8,8]
                       used = reduce mask reduction=sum axes=[1]
                       a = mat_mul x, w
                       b = add a, used
                       c = mat_mul b, w
                       written = scatter cache, c, at sources=[-1,1]
                       y = mat_mul written, w
                       output y, written)");
  Call call(model, {.ranges = {{"at", {0, 15}}}});
  const Counter graphs("graph_launches");
  const Counter built("instantiations");
  for (int64_t length = 55; length < 64; ++length) {
    call.arguments().symbols[0] = length;
    model.executor->run(call.arguments());
  }
  call.arguments().symbols[0] = 64;
  EXPECT_EQ(call.run_and_compare(*model.executor, kTf32), "");
  EXPECT_EQ(built(), 1);
  EXPECT_EQ(graphs(), 10 - 2);
}

TEST(Executor, NothingIsCompiledAllocatedOrWaitedForOnceMemoryIsReserved) {
  const ScopedVariable no_graphs("CAMSHAFT_CUDA_GRAPHS", "0");
  const Model model(kChain);
  model.executor->reserve(test::bindings(*model.graph, {{"n", 100}}), nullptr);
  for (const int64_t count : {1, 100, 37, 2}) {
    Call call(model, rows(count));
    const std::array counters = {Counter("allocations"), Counter("compiles"), Counter("module_loads"),
                                 Counter("waits")};
    EXPECT_EQ(call.run_and_compare(*model.executor, kTf32), "");
    for (const Counter& counter : counters) EXPECT_EQ(counter(), 0);
  }
}

TEST(ExecutorOnAnyGpu, MemoryFollowsTheShapesRunAndGrowingDropsStaleGraphs) {
  const Model model(kChain);
  Call small(model, rows(2));
  for (int run = 0; run < 3; ++run) model.executor->run(small.arguments());
  EXPECT_EQ(model.executor->allocated_bytes(), model.programs[0]->working_bytes(small.arguments().symbols));
  const int64_t before = model.executor->allocated_bytes();
  EXPECT_EQ(Call(model, rows(100)).run_and_compare(*model.executor, kTf32), "");
  EXPECT_GT(model.executor->allocated_bytes(), before);
  EXPECT_EQ(small.run_and_compare(*model.executor, kTf32), "");
}

// Like layers share their sizes and their choice of variant, and none may be left over from an earlier shape.
TEST(ExecutorOnAnyGpu, EachKernelTakesItsOwnVariantWhateverShapesCameBefore) {
  const Model model(R"(symbol n 0:8:2000
                       input x: f16[n,64]
                       up = random f16[64,256]
                       down = random f16[256,64]
                       a = mat_mul x, up
                       b = mat_mul a, down
                       c = mat_mul b, up
                       y = mat_mul c, down
                       output y)");
  const CompiledProgram program = parse_compiled(model.compiled).programs[0];
  const std::vector<CompiledKernel>& kernels = program.segments[program.flow.steps.back().segment];
  std::set<std::string> first_tactics;
  for (const int64_t count : {3, 900, 0, 3, 130, 131, 1}) {
    Call call(model, rows(count, count));
    EXPECT_EQ(call.run_and_compare(*model.executor, 0.02), "") << count;
    const std::vector<lower::KernelTime> times = model.executor->profile(call.arguments(), 1);
    ASSERT_EQ(times.size(), kernels.size());
    for (size_t k = 0; k < kernels.size(); ++k) {
      EXPECT_EQ(times[k].tactic, kernels[k].variants[kernels[k].variant_for(call.arguments().symbols)].tactic);
    }
    first_tactics.insert(times[0].tactic);
  }
  EXPECT_GT(first_tactics.size(), 1);
}

TEST(Executor, TheGraphCacheIsBounded) {
  const Model model(kChain, 80);
  Call largest(model, rows(100));
  model.executor->run(largest.arguments());
  const Counter graphs("live_graphs");
  for (int64_t count = 1; count <= GraphCache::kCapacity + 6; ++count) {
    largest.arguments().symbols[0] = count;
    for (int run = 0; run < 2; ++run) model.executor->run(largest.arguments());
  }
  EXPECT_EQ(graphs(), 2 * GraphCache::kCapacity);  // Each is a graph and its executable.

  // A shape that keeps coming takes the place of the least recently used.
  const Counter built("instantiations");
  for (int run = 0; run < 300; ++run) model.executor->run(largest.arguments());
  EXPECT_EQ(built(), 1);
  EXPECT_EQ(graphs(), 2 * GraphCache::kCapacity);
  EXPECT_EQ(Call(model, rows(1)).run_and_compare(*model.executor, kTf32), "");
}

TEST(Executor, AGraphBuiltInTheBackgroundTakesOver) {
  const ScopedVariable background("CAMSHAFT_CUDA_GRAPHS", "1");
  const Model model(kChain);
  Call call(model);
  const Counter graphs("graph_launches");
  for (int run = 0; run < 2000 && graphs() < 2; ++run) {
    ASSERT_EQ(call.run_and_compare(*model.executor, kTf32), "");
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  EXPECT_EQ(graphs(), 2);
}

TEST(Executor, EmptyTensorsLaunchNothing) {
  const Model model(kChain);
  Call call(model, rows(0));
  const Counter kernels("kernels");
  for (int run = 0; run < 3; ++run) EXPECT_EQ(call.run_and_compare(*model.executor), "");
  EXPECT_EQ(kernels(), 0);
}

TEST(ExecutorOnAnyGpu, MisalignedPointersAreStaged) {
  const Model model(kChain);
  Call aligned(model, rows(5, 1));
  Call misaligned(model, rows(5, 2), 4);
  for (int run = 0; run < 3; ++run) {
    EXPECT_EQ(misaligned.run_and_compare(*model.executor, kTf32), "");
    EXPECT_EQ(aligned.run_and_compare(*model.executor, kTf32), "");
  }
}

TEST(ExecutorOnAnyGpu, AFirstRunCanBeCapturedAndReplayedAfterTheArenaGrows) {
  const Model model(kChain);
  const ContextScope scope(model.gpu->context());
  const std::shared_ptr<void> stream = model.gpu->create_stream();
  Call call(model);
  call.erase_outputs();
  model.gpu->synchronize(nullptr);
  cu::Graph graph = nullptr;
  cu::GraphExec executable = nullptr;
  ASSERT_EQ(call_driver("cuStreamBeginCapture_v2", stream.get(), cu::CaptureMode::kGlobal), cu::kSuccess);
  model.executor->run(call.arguments(stream.get()));
  ASSERT_EQ(call_driver("cuStreamEndCapture", stream.get(), &graph), cu::kSuccess);
  ASSERT_EQ(driver().cuGraphInstantiateWithFlags(&executable, graph, 0), cu::kSuccess);
  EXPECT_NE(call.difference(kTf32), "");

  EXPECT_EQ(Call(model, rows(100)).run_and_compare(*model.executor, kTf32), "");
  EXPECT_EQ(driver().cuGraphLaunch(executable, stream.get()), cu::kSuccess);
  model.gpu->synchronize(stream.get());
  EXPECT_EQ(call.difference(kTf32), "");
  driver().cuGraphExecDestroy(executable);
  driver().cuGraphDestroy(graph);
}

TEST(ExecutorOnAnyGpu, RunsInTheCallersOwnContextAndFromThreadsWithNone) {
  cu::Context own = nullptr;
  const ScopedVariable background("CAMSHAFT_CUDA_GRAPHS", "1");
  driver();
  ASSERT_EQ(call_driver("cuCtxCreate_v2", &own, 0U, 0), cu::kSuccess);
  {
    const Model model(kChain);
    EXPECT_EQ(model.gpu->context(), own);
    std::vector<std::thread> threads;
    for (int64_t count = 1; count <= 4; ++count) {
      threads.emplace_back([&model, count] {
        const std::unique_ptr<lower::Executor> executor = model.programs[0]->create_executor();
        Call call(model, rows(count, count));
        for (int run = 0; run < 30; ++run) EXPECT_EQ(call.run_and_compare(*executor, kTf32), "");
        cu::Context current = nullptr;
        driver().cuCtxGetCurrent(&current);
        EXPECT_EQ(current, nullptr);
      });
    }
    for (std::thread& thread : threads) thread.join();
  }
  call_driver("cuCtxDestroy_v2", own);
}

TEST(Executor, EverythingIsReleased) {
  const std::array counters = {Counter("live_bytes"), Counter("live_modules"), Counter("live_graphs"),
                               Counter("live_streams"), Counter("live_events")};
  {
    const Model model(kChain);
    Call call(model, rows(3), 4);
    for (int run = 0; run < 3; ++run) model.executor->run(call.arguments());
    model.executor->profile(call.arguments(), 1);
  }
  for (const Counter& counter : counters) EXPECT_EQ(counter(), 0);
}

TEST(ExecutorOnAnyGpu, ProfilingTimesEachKernelAndLeavesTheRightOutputs) {
  for (const char* graphs : {"0", "inline"}) {
    const ScopedVariable mode("CAMSHAFT_CUDA_GRAPHS", graphs);
    const Model model(kChain);
    Call call(model, rows(3));
    const std::vector<lower::KernelTime> times = model.executor->profile(call.arguments(), 2);
    ASSERT_EQ(times.size(), 4);
    for (int32_t k = 0; k < 4; ++k) {
      EXPECT_EQ(times[k].kernel, k);
      EXPECT_GT(times[k].microseconds, 0);
      EXPECT_GE(times[k].flops, 2 * 3 * 8 * 8);
      EXPECT_PRED2(contains, model.programs[0]->kernels()[k].tactic, times[k].tactic);
    }
    EXPECT_EQ(call.difference(kTf32), "");
  }
}

TEST(ExecutorOnAnyGpu, ProfilingTimesEveryKernelOfALongChain) {
  std::string text = "input v0: f32[2,8]\n w = random f32[8,8]\n";
  for (int k = 0; k < 11; ++k) text += str("v{} = mat_mul v{}, w\n", k + 1, k);
  const Model model(text + "output v11");
  Call call(model);
  const std::vector<lower::KernelTime> times = model.executor->profile(call.arguments(), 3);
  EXPECT_EQ(times.size(), 11);
  for (const lower::KernelTime& time : times) EXPECT_GT(time.microseconds, 0) << time.kernel;
}

TEST(Executor, DependentLaunchCanBeTurnedOff) {
  const ScopedVariable off("CAMSHAFT_CUDA_DEPENDENT_LAUNCH", "0");
  const Model model(kChain);
  Call call(model);
  const Counter dependent("dependent_kernels");
  for (int run = 0; run < 3; ++run) EXPECT_EQ(call.run_and_compare(*model.executor, kTf32), "");
  EXPECT_EQ(dependent(), 0);
}

TEST(Executor, AFailingKernelIsNamed) {
  const Model model(kChain);
  Call call(model, rows(1));
  call.arguments().symbols[0] = 50;  // More rows than the input has.
  EXPECT_PRED2(contains, error_of([&] { model.executor->run(call.arguments()); }), "node 'a'");
}

TEST(ExecutorOnAnyGpu, AnIndexOutOfRangeIsReportedOnce) {
  const Model model(R"(input places: i64[4]
                       table = random f32[3]
                       y = gather table, places sources=[-1] shape=[4]
                       output y)");
  Call call(model);
  EXPECT_EQ(call.run_and_compare(*model.executor), "");
  model.executor->report_faults();
  model.gpu->fill(const_cast<void*>(call.arguments().inputs[0]), 1, 8, nullptr);
  model.executor->run(call.arguments());
  model.gpu->synchronize(call.arguments().stream);
  EXPECT_PRED2(contains, error_of([&] { model.executor->report_faults(); }), "node 'y'");
  model.executor->report_faults();
}

TEST(ExecutorOnAnyGpu, AStreamedProductReportsAWriteOutsideItsCache) {
  const ScopedVariable forced("CAMSHAFT_CUDA_TACTICS", "streamed_product");
  const Model model(R"(input at: i64[1,1,1], x: f16[1,128], cache: f16[1,8,32]
                       w = random f16[96,128] low=-0.2 high=0.2
                       p = mat_mul x, w transpose_b=true
                       heads = reshape p shape=[1,3,32]
                       first = slice heads shape=[1,2,32]
                       q = neg first
                       v = slice heads starts=[0,2,0] shape=[1,1,32]
                       y = scatter cache, v, at sources=[0,-1,2]
                       output q, y)");
  ASSERT_PRED2(contains, model.tactics(), "streamed_product");
  Call call(model);
  EXPECT_EQ(call.run_and_compare(*model.executor, 4e-3), "");
  model.executor->report_faults();
  model.gpu->fill(const_cast<void*>(call.arguments().inputs[0]), 1, 8, nullptr);
  model.executor->run(call.arguments());
  model.gpu->synchronize(call.arguments().stream);
  EXPECT_PRED2(contains, error_of([&] { model.executor->report_faults(); }), "node 'y'");
}

TEST(ExecutorOnAnyGpu, EveryWayToScatterReportsAnIndexOutOfRange) {
  for (const char* way : {"shared search", "tiles", "buckets", "lists", "piles", "owners"}) {
    const ScopedVariable forced("CAMSHAFT_CUDA_TACTICS", way);
    const Model model(R"(input places: i64[40,1], x: f32[9,4], u: f32[40,4]
                         y = scatter x, u, places sources=[-1,1] combine=sum
                         output y)");
    Call call(model);
    EXPECT_EQ(call.run_and_compare(*model.executor), "") << way;
    model.executor->report_faults();
    model.gpu->fill(const_cast<void*>(call.arguments().inputs[0]), 1, 8, nullptr);
    model.executor->run(call.arguments());
    model.gpu->synchronize(call.arguments().stream);
    EXPECT_PRED2(contains, error_of([&] { model.executor->report_faults(); }), "node 'y'") << way;
  }
}

TEST(Executor, ATensorBeyond32BitsIsRefusedIfThePlanHasNoMaximum) {
  const Model model("symbol n 1:4:inf\n input x: f32[n,4]\n y = relu x\n output y");
  Call call(model);
  call.arguments().symbols[0] = int64_t{1} << 29;
  EXPECT_PRED2(contains, error_of([&] { model.executor->run(call.arguments()); }), "2147483648 elements is too large");
}

TEST(ExecutorOnAnyGpu, ABranchOnDataRunsButCannotBeCaptured) {
  const Model model(R"(input flag: bool[], x: f32[4]
                       y = if flag {
                         a = relu x
                         yield a
                       } {
                         b = neg x
                         yield b
                       }
                       output y)");
  for (const double flag : {0, 1}) {
    EXPECT_EQ(Call(model, {.ranges = {{"flag", {flag, flag}}}}).run_and_compare(*model.executor), "");
  }
  const ContextScope scope(model.gpu->context());
  const std::shared_ptr<void> stream = model.gpu->create_stream();
  Call call(model);
  cu::Graph graph = nullptr;
  ASSERT_EQ(call_driver("cuStreamBeginCapture_v2", stream.get(), cu::CaptureMode::kGlobal), cu::kSuccess);
  EXPECT_PRED2(contains, error_of([&] { model.executor->run(call.arguments(stream.get())); }), "cannot be recorded");
  ASSERT_EQ(call_driver("cuStreamEndCapture", stream.get(), &graph), cu::kSuccess);
  driver().cuGraphDestroy(graph);
}

// Copies its input through its workspace.
class Relay final : public lower::CustomKernel {
 public:
  explicit Relay(int& configurations) : configurations_(configurations) {}

  int64_t configure(lower::CustomTensors inputs, lower::CustomTensors) override {
    ++configurations_;
    return bytes_ = element_count(inputs[0].sizes) * byte_size(inputs[0].type);
  }
  void run(lower::CustomTensors inputs, lower::CustomTensors outputs, void* workspace, lower::Stream stream) override {
    check(driver().cuMemcpyAsync(workspace, inputs[0].data, bytes_, stream), "copy");
    check(driver().cuMemcpyAsync(outputs[0].data, workspace, bytes_, stream), "copy");
  }

 private:
  int& configurations_;
  int64_t bytes_ = 0;
};

TEST(ExecutorOnAnyGpu, ACustomOperatorIsConfiguredWhenItsSizesChange) {
  static int configurations = 0;
  lower::register_custom_op("test", "Relay", "1", [](const ir::Custom& op, bool on_gpu) {
    EXPECT_TRUE(on_gpu);
    EXPECT_EQ(op.state, "saved");
    return std::make_unique<Relay>(configurations);
  });
  constexpr std::string_view kRelu = "input x: f32[n,4]\n y = relu x\n output y";
  ir::Graph graph = ir::parse(kRelu);
  const ir::Value y = graph.body.results[0];
  graph.body.results[0] =
      ir::Builder(graph).add_node(ir::Custom{"Relay", "1", "test", "saved"}, {y}, {y.tensor_type()}).output();
  const Model model(std::move(graph));
  const Model reference(kRelu);
  for (const int64_t count : {2, 2, 2, 9}) EXPECT_EQ(Call(reference, rows(count)).run_and_compare(*model.executor), "");
  EXPECT_EQ(configurations, 2);
}

TEST(Loading, ProfilesShareTheirWeightsAndSetupOnlyWeightsAreFreed) {
  // The product wants the weights transposed, which the setup segment does.
  constexpr std::string_view kLayer = R"(
    w = random f16[64,256]
    wt = transpose w order=[1,0]
    wr = relu wt
    y = mat_mul x, wr
    output y)";
  constexpr int64_t kWeightBytes = 64 * 256 * 2;
  const Counter bytes("live_bytes");
  Model model(str("symbol n 1:4:300\n input x: f16[n,256]\n profile n 1:1:4\n profile n 100:200:300\n{}", kLayer));
  model.executor.reset();
  ASSERT_EQ(model.programs.size(), 2);
  EXPECT_EQ(model.programs[1]->weight_bytes(), kWeightBytes);
  EXPECT_LT(bytes(), kWeightBytes + 1024);
  EXPECT_EQ(Call(model, rows(3)).run_and_compare(*model.programs[0]->create_executor()), "");
  EXPECT_EQ(Call(model, rows(130)).run_and_compare(*model.programs[1]->create_executor()), "");
}

TEST(Loading, RefusesAnotherGraphsProgramAndAnotherArchitecture) {
  const Model model(kChain);
  const auto other = std::make_shared<ir::Graph>(ir::parse("input x: f32[n]\n y = relu x\n output y"));
  EXPECT_PRED2(contains, error_of([&] { model.gpu->load(other, model.compiled, {}); }), "build the plan again");
  EXPECT_NE(error_of([&] { emulated_gpu(80)->load(model.graph, model.compiled, {}); }), "no error");
}

TEST(Device, DescribesItselfAndTellsItsMemoryFromTheHosts) {
  EXPECT_EQ(driver_status().device_count, 2);
  EXPECT_PRED2(contains, error_of([] { open_device(2); }), "there is no cuda:2");
  const std::shared_ptr<lower::Device> device = open_device(1);
  EXPECT_EQ(device->info().target, "sm_80");
  EXPECT_EQ(target_of(*device).sm_count, 3);
  const int on_the_stack = 0;
  EXPECT_TRUE(device->owns(device->allocate(16).get()));
  EXPECT_FALSE(device->owns(device->allocate_pinned(16).get()));
  EXPECT_FALSE(device->owns(open_device(0)->allocate(16).get()));
  EXPECT_FALSE(device->owns(&on_the_stack));
  EXPECT_PRED2(contains, error_of([&] { device->allocate(int64_t{1} << 40); }), "1048576 MiB more are needed");
}

TEST(Device, ThatIsIntegratedTakesMappedMemoryAsItsOwn) {
  setenv("CAMSHAFT_EMULATOR_INTEGRATED", "1", 1);
  const std::shared_ptr<lower::Device> device = open_device(1);
  unsetenv("CAMSHAFT_EMULATOR_INTEGRATED");
  const int on_the_stack = 0;
  EXPECT_TRUE(device->owns(device->allocate_pinned(16).get()));
  EXPECT_FALSE(device->owns(&on_the_stack));
}

}  // namespace
}  // namespace cam::cuda
