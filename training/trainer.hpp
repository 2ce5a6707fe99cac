// Trainer: the training loop, for any module, loss, optimizer and loader.
#pragma once

#include <spool/training/stepper.hpp>

namespace spool {
namespace detail {
class Loop;
}

namespace training {

///   Trainer trainer(net, adam, loader, [&](const data::Batch& b) { return cross_entropy(net(b.inputs), b.targets); },
///                   {.epochs = 30, .out = "runs/mine", .resume = true});
///   trainer.observe(ProgressBar());
///   trainer.fit();
///
/// It starts the loader over, and seeds the thread's generator for each step from the loader's seed. So a run that is
/// killed and resumed ends with the bits of an uninterrupted one. By itself it prints nothing and catches no signal.
class Trainer {
 public:
  /// The first three must outlive it.
  Trainer(nn::Module& network, optim::Optimizer& optimizer, data::Loader& loader, Objective objective,
          TrainerOptions options = {});
  ~Trainer();
  Trainer(const Trainer&) = delete;
  Trainer& operator=(const Trainer&) = delete;

  /// The trainer keeps a temporary observer, and refers to a named one, which must outlive `fit`.
  template <class Kind>
  std::remove_reference_t<Kind>& observe(Kind&& observer) {
    using Plain = std::remove_reference_t<Kind>;
    std::shared_ptr<Plain> handle;
    if constexpr (std::is_lvalue_reference_v<Kind>) {
      handle = {&observer, [](Plain*) {}};
    } else {
      handle = std::make_shared<Plain>(std::forward<Kind>(observer));
    }
    add(handle);
    return *handle;
  }

  /// Trains to the end, or until it is stopped, and leaves the network in evaluation mode. A loss that is NaN throws
  /// Diverged. After bad input or a failure of the machine, it saves a checkpoint before it throws.
  Summary fit();

  /// For its loss scale, its graph, and the options of its tapes.
  Stepper& stepper() const;

 private:
  void add(std::shared_ptr<Observer> observer);

  std::unique_ptr<detail::Loop> loop_;
};

}  // namespace training
}  // namespace spool
