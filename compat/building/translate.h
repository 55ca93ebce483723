// A network and a builder configuration, as camshaft's options.
#pragma once

#include "core/config.h"
#include "layers/network.h"

namespace camshaft::tensorrt {

// Its methods throw for what camshaft lacks.
class Translation {
 public:
  Translation(NetworkDefinition& network, const Config& config, int max_batch);

  const Model& model() const { return assembled_.model; }
  const std::vector<std::string>& warnings() const { return warnings_; }
  // All but calibration and a maximum batch size that the model may not take.
  void write(Options& options) const;
  // Programs also set one beside a profile or a fixed batch, where TensorRT ignores it.
  bool may_take_max_batch() const;
  void write_calibration(Options& options);
  // After the build: whether there is a cache to hand back.
  bool has_calibrated() const { return has_calibrated_; }
  // Ranges that were set by hand replace those that calibration found. False if there are none.
  bool write_ranges_over(const std::string& scales, Options& options) const;
  void explain_pinned_axes() const;
  void write_profiles(Options& options) const;

  bool frees_minimums = false;

 private:
  // What the build needs of an input or output. It is read once, since asking the network expands it again.
  struct Edge {
    const NetworkTensor* tensor;
    DataType own, passed;
    Shape shape;  // With an implicit batch, and as the program has set it.
    bool is_shape = false;
  };

  static Edge edge_of(NetworkTensor& tensor);
  void write_edges(Options& options) const;
  std::string precision() const;
  void write_precision(Options& options) const;
  void write_refit(Options& options) const;
  std::optional<Range> range_of(const Edge& input, const Profile* profile) const;
  std::string with_ranges(std::string cache) const;
  Shape calibration_shape(const Edge& input) const;
  bool next_batch(int64_t index, Sample& sample) const;

  NetworkDefinition& network_;
  const Client& client_;
  const Config& config_;
  int max_batch_;
  Assembled assembled_;
  std::vector<std::string> warnings_;
  std::vector<Edge> inputs_, outputs_;
  bool has_calibrated_ = false;
};

}  // namespace camshaft::tensorrt
