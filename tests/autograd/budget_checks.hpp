// Checks of the memory budget that every device must pass.
#pragma once

#include <spool/autograd/tape.hpp>

namespace spool::test {

/// Random graphs give the same bits under random budgets, from the least up. Returns the sum of their statistics.
TapeStatistics check_random_graphs(Device device, int count, const std::string& spill_dir);

/// So do the loss, gradients and running statistics of a model with dropout, under a budget that forces replays.
void check_model_under_budget(const std::string& name, Device device);

inline const std::vector<std::string> all_models{"resnet50", "resnet50-v1", "resnet18", "vgg16",
                                                 "resnet20", "resnet56",    "seq2seq"};

}  // namespace spool::test
