// The shape rules of cross-entropy.
#include <spool/core/ops/operands.hpp>

namespace spool::detail {

using seam::Kernels;

namespace {

seam::CrossEntropy describe(Launch& call, const Classification& problem) {
  const char* op = "cross_entropy";
  const auto& [logits, labels, ignore, smoothing, each] = problem;
  require(logits.rank() >= 2 && logits.size() > 0 && labels.shape() == logits.shape().part(0, logits.rank() - 1), op,
          "the logits are ", logits.shape(), " and the labels ", labels.shape(),
          ", but they must be (N, classes) and (N), and not empty.");
  return {labels.size(),
          logits.shape()[-1],
          call.address(input(logits)),
          call.address(input<int64_t>(labels)),
          ignore,
          smoothing,
          each};
}

}  // namespace

Tensor cross_entropy(const Classification& problem, Tensor& totals) {
  Tensor loss = floats_beside(problem.logits, problem.each ? problem.labels.shape() : Shape());
  Launch call("cross_entropy", loss);
  const seam::CrossEntropy described = describe(call, problem);
  for (int64_t row = 0; problem.labels.device() == Device::cpu() && row < described.rows; ++row) {
    const int64_t label = described.labels[row];
    require(label == problem.ignore || (0 <= label && label < described.classes), "cross_entropy", "label ", row,
            " is ", label, ", but the logits ", problem.logits.shape(), " have the classes 0 to ",
            described.classes - 1, ".");
  }
  totals = floats_beside(loss, {described.rows + 1});
  call.run(0, &Kernels::cross_entropy, described, output<float>(loss), output<float>(totals));
  return loss;
}

Tensor cross_entropy_gradient(const Classification& problem, const Tensor& totals, const Tensor& dloss) {
  Tensor result = like(problem.logits, problem.logits.shape());
  Launch call("cross_entropy_gradient", result);
  call.run(0, &Kernels::cross_entropy_gradient, describe(call, problem), input<float>(totals), input<float>(dloss),
           output(result));
  return result;
}

}  // namespace spool::detail
