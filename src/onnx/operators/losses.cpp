// Loss functions.
#include "onnx/call.h"
#include "onnx/operators/shared.h"

namespace cam::onnx {
namespace {

Expr negative_log_likelihood(const Call& call, Expr log_probabilities) {
  const Shape shape =
      joined({log_probabilities.dim(0)}, sub_shape(log_probabilities.shape(), 2, log_probabilities.rank()));
  Expr labels = call.input(1).cast(DataType::kI64).reshape(shape);
  Expr counts = call.scalar(DataType::kBool, 1).expand(shape);
  if (call.has("ignore_index")) {
    counts = ~equal(labels, call.value_of(call.integer("ignore_index")));
    labels = where(counts, labels, 0);
  }
  const Expr picked = take_along(log_probabilities, labels.unsqueeze(1), 1).squeeze(1).widened();
  const Expr weights =
      where(counts, call.has_input(2) ? call.input(2).take(labels, 0).widened() : picked.literal(1), 0);
  const Expr losses = where(counts, -picked * weights, 0);
  const std::string_view reduction = call.choice("reduction", {"mean", "sum", "none"});
  if (reduction == "none") return losses;
  const Axes all = axis_range(0, losses.rank());
  return (reduction == "sum" ? losses.sum(all) : losses.sum(all) / weights.sum(all)).scalar();
}

Items negative_log_likelihood_loss(Call& call) {
  return {negative_log_likelihood(call, call.input(0)).cast(call.input(0).type())};
}

Items softmax_cross_entropy_loss(Call& call) {
  const Expr scores = call.input(0);
  const Expr log_probabilities = log_softmax(scores.widened(), 1);
  return {negative_log_likelihood(call, log_probabilities).cast(scores.type()), log_probabilities.cast(scores.type())};
}

constexpr Operator kOperators[] = {
    {.op = "NegativeLogLikelihoodLoss",
     .since = 12,
     .inputs = 2,
     .most_inputs = 3,
     .lower = negative_log_likelihood_loss},
    {.op = "SoftmaxCrossEntropyLoss", .since = 12, .inputs = 2, .most_inputs = 3, .lower = softmax_cross_entropy_loss},
};

}  // namespace

Operators loss_operators() { return kOperators; }

}  // namespace cam::onnx
