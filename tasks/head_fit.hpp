// Private: fitting a pretrained network's last layer. Each picture goes through the network once, and the layer is then
// the solution of a convex problem on those features.
#pragma once

#include <spool/tasks/scorecard.hpp>
#include <spool/tasks/session.hpp>

namespace spool::tasks {

/// The mean loss of a last layer's outputs, given the targets.
using OutputLoss = std::function<Variable(const Variable& outputs, const Tensor& targets)>;

struct HeadProblem {
  ImageSet training;
  std::optional<ImageSet> validation, test;
  OutputLoss loss;
  bool balanced;
};

/// Sets the last layer of the session's network. `folder`, which may be null, keeps the features, so that a stopped run
/// loses few of them.
FittedHead fit_head(const HeadProblem& problem, Session& session, training::RunFolder* folder);

}  // namespace spool::tasks
