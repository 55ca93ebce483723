// Imports a model, again if its graph teaches more about its inputs, and gathers every obstacle on the way.
#include "onnx/import.h"

#include <unordered_set>

#include "onnx/free_batch.h"
#include "onnx/importer.h"
#include "onnx/requirements.h"

namespace cam::onnx {
namespace {

constexpr size_t kMostListed = 40;

struct Outcome {
  ir::Graph graph;
  Obstacles obstacles;
};

Obstacles check_file(const Model& model, Weights& weights) {
  Obstacles obstacles;
  const auto opset = model.opsets.find("");
  if (opset != model.opsets.end() && opset->second > kNewestOpset) {
    obstacles.push_back({ErrorKind::kUnsupported,
                         str("it uses opset {}, and this release knows opsets up to {}. Export it with one of those",
                             opset->second, kNewestOpset)});
  }
  for (const std::string& flaw : model.flaws) obstacles.push_back({ErrorKind::kInvalidModel, flaw});
  for (std::string& problem : weights.check_external_files()) {
    obstacles.push_back({ErrorKind::kFile, std::move(problem)});
  }
  return obstacles;
}

// The faults of the file itself make its tensors unreadable or their order unknown, so only support is checked.
void add_unsupported(const Model& model, const ImportOptions& options, Weights& weights, Obstacles& obstacles) {
  const Signature none;
  Importer importer(model, options, none, weights);
  const Scope scope{.graph = &model.graph, .opsets = &model.opsets};
  for (const NodeProto& node : model.graph.nodes) importer.check_support(node, scope);
  obstacles.insert(obstacles.end(), importer.obstacles().begin(), importer.obstacles().end());
}

// A node in a loop or a function may be refused many times over.
void drop_repeats(Obstacles& obstacles) {
  std::unordered_set<std::string> seen;
  std::erase_if(obstacles, [&](const Obstacle& obstacle) { return !seen.insert(obstacle.text).second; });
}

Outcome attempt_import(const Model& model, const ImportOptions& options) {
  Weights weights(model);
  Outcome outcome{.obstacles = check_file(model, weights)};
  const bool is_readable = outcome.obstacles.empty();
  Signature signature = make_signature(model, options, outcome.obstacles);
  if (!is_readable) {
    add_unsupported(model, options, weights, outcome.obstacles);
    return outcome;
  }

  std::vector<std::string> warnings;
  Obstacles found;
  for (int round = 1;; ++round) {
    Importer importer(model, options, signature, weights);
    outcome.graph = importer.run();
    found = std::move(importer.obstacles());
    if (round < kMostRounds && refine(signature, outcome.graph, warnings)) continue;
    warnings.insert(warnings.end(), importer.warnings.begin(), importer.warnings.end());
    break;
  }
  if (found.empty() && outcome.obstacles.empty()) prune(outcome.graph);
  Obstacles misfits = signature.frees_batch ? check_free_batch(outcome.graph) : Obstacles();
  if (misfits.empty()) misfits = check_profiles(signature, outcome.graph);
  for (const Obstacles* list : {&misfits, &found}) {
    outcome.obstacles.insert(outcome.obstacles.end(), list->begin(), list->end());
  }
  drop_repeats(outcome.obstacles);
  if (!outcome.obstacles.empty()) return outcome;
  std::unordered_set<std::string> said;
  for (const std::string& warning : warnings) {
    if (said.insert(warning).second) options.log.write(Severity::kWarning, "{}", warning);
  }
  announce_free_sizes(signature, options.log);
  return outcome;
}

}  // namespace

ir::Graph import_model(const Model& model, const ImportOptions& options) {
  Outcome outcome = attempt_import(model, options);
  const Obstacles& obstacles = outcome.obstacles;
  if (obstacles.empty()) return std::move(outcome.graph);
  if (obstacles.size() == 1) fail(obstacles[0].kind, "cannot build {}: {}", model.name, obstacles[0].text);
  std::string text = str("cannot build {}, for {} reasons:", model.name, obstacles.size());
  for (size_t place = 0; place < std::min(obstacles.size(), kMostListed); ++place) {
    text += str("\n  - {}", obstacles[place].text);
  }
  if (obstacles.size() > kMostListed) text += "\n  `camshaft check` lists the rest.";
  throw Error(obstacles[0].kind, text);
}

std::vector<std::string> find_obstacles(const Model& model, const ImportOptions& options) {
  std::vector<std::string> texts;
  for (Obstacle& obstacle : attempt_import(model, options).obstacles) texts.push_back(std::move(obstacle.text));
  return texts;
}

}  // namespace cam::onnx
