// tests/gpu/batcher.py from C++, where no interpreter lock is shared: batcher_load RESNET50.onnx
#include <atomic>
#include <chrono>
#include <cstdio>
#include <thread>

#include "camshaft/batcher.hpp"

namespace {

constexpr int kThreads = 8;
constexpr double kWantedRatio = 3;

// `run` is given its thread's number. The first of two rounds warms up.
double calls_per_s(int threads, const std::function<void(int)>& run) {
  using Clock = std::chrono::steady_clock;
  double rate = 0;
  for (const int milliseconds : {300, 700}) {
    std::atomic<int64_t> calls = 0;
    const Clock::time_point start = Clock::now();
    std::vector<std::jthread> clients(threads);
    for (int k = 0; k < threads; ++k) {
      clients[k] = std::jthread([&, k] {
        for (; Clock::now() < start + std::chrono::milliseconds(milliseconds); ++calls) run(k);
      });
    }
    clients.clear();
    rate = static_cast<double>(calls) / std::chrono::duration<double>(Clock::now() - start).count();
  }
  return rate;
}

double measure(const std::string& path) {
  camshaft::Options options;
  options.set("precision", "fp16").set("max-batch", std::to_string(kThreads));
  const camshaft::Engine engine(camshaft::build(camshaft::Model::open(path), options), options);
  const camshaft::Shape shape = engine.shape(0, CAMSHAFT_BOUND_MIN);
  std::vector<camshaft::Tensor> pictures;
  for (int k = 0; k < kThreads; ++k) pictures.push_back(camshaft::Tensor::generate(engine, 0, shape, k));

  camshaft::Context context(engine);
  context.set_address(1, nullptr, CAMSHAFT_MEMORY_HOST);
  size_t turn = 0;
  const double alone = calls_per_s(1, [&](int) {
    context.set_input(0, shape, pictures[turn++ % kThreads].data(), CAMSHAFT_MEMORY_HOST);
    context.run();
  });
  std::printf("one thread: %.0f pictures/s\n", alone);

  double usual_ratio = 0;
  for (const int workers : {0, 1, 3, 4}) {
    camshaft::BatcherSettings settings = camshaft_batcher_default_settings();
    settings.workers = workers;
    const camshaft::Batcher batcher(engine, settings);
    const double together = calls_per_s(
        kThreads, [&](int k) { batcher.run({camshaft::host_view(engine.dtype(0), shape, pictures[k].data())}); });
    const camshaft::BatcherCounts counts = batcher.counts();
    std::printf("%d threads, workers = %d: %.0f pictures/s, %.2fx, mean batch %.1f\n", kThreads, workers, together,
                together / alone, static_cast<double>(counts.rows) / static_cast<double>(counts.batches));
    if (workers == 0) usual_ratio = together / alone;
  }
  return usual_ratio;
}

}  // namespace

int main(int count, char** words) try {
  if (count != 2) throw std::runtime_error("usage: batcher_load MODEL.onnx");
  return measure(words[1]) >= kWantedRatio ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
