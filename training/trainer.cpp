#include <spool/training/trainer.hpp>

#include <spool/training/loop.hpp>

namespace spool::training {

Trainer::Trainer(nn::Module& network, optim::Optimizer& optimizer, data::Loader& loader, Objective objective,
                 TrainerOptions options)
    : loop_(std::make_unique<detail::Loop>(network, optimizer, loader, std::move(objective), std::move(options))) {}
Trainer::~Trainer() = default;

void Trainer::add(std::shared_ptr<Observer> observer) { loop_->add(std::move(observer)); }
Summary Trainer::fit() { return loop_->run(); }
Stepper& Trainer::stepper() const { return loop_->stepper; }

}  // namespace spool::training
