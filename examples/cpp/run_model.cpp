// run_model MODEL.onnx: builds a model, and runs it once from host memory on the GPU, or else on the CPU.
#include <camshaft/camshaft.hpp>
#include <iostream>
#include <vector>

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: run_model MODEL.onnx");
  camshaft::Options options;
  options.set("precision", "fp16");
  options.set_log([](camshaft::Severity severity, const char* message) {
    if (severity <= CAMSHAFT_LOG_WARNING) std::cerr << message << '\n';
  });
  const camshaft::Engine engine(camshaft::build(camshaft::Model::open(argv[1]), options), options);

  camshaft::Context context(engine);
  std::vector<camshaft::Tensor> inputs;
  for (int i = 0; i < engine.input_count(); ++i) {
    const camshaft::Tensor& input =
        inputs.emplace_back(camshaft::Tensor::generate(engine, i, engine.shape(i, CAMSHAFT_BOUND_OPT)));
    context.set_input(i, input.shape(), input.data(), CAMSHAFT_MEMORY_HOST);
  }
  // With no address, an output goes to memory of the context.
  for (int i = engine.input_count(); i < engine.tensor_count(); ++i)
    context.set_address(i, nullptr, CAMSHAFT_MEMORY_HOST);
  context.run();

  for (int i = engine.input_count(); i < engine.tensor_count(); ++i) {
    std::vector<double> first(std::min<int64_t>(camshaft::element_count(context.shape(i)), 4));
    camshaft::convert(first.data(), CAMSHAFT_FLOAT64, context.address(i), engine.dtype(i),
                      static_cast<int64_t>(first.size()));
    std::cout << engine.name(i) << ' ' << camshaft::shape_text(context.shape(i)) << ':';
    for (const double value : first) std::cout << ' ' << value;
    std::cout << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
