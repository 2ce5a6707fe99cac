// Private: the observer that scores the network after each epoch.
#pragma once

#include <locale>
#include <spool/training/loop.hpp>
#include <spool/training/together.hpp>

namespace spool::detail {

class Validator : public training::Observer {
 public:
  explicit Validator(Loop& loop) : loop_(loop) {}

  void on_epoch(const training::Epoch& epoch) override {
    loop_.with_final_weights([&] { validate(); });
    loop_.state.consider_best(epoch.number);
  }

 private:
  void validate() {
    const NoRecord no_record;
    loop_.stepper.graph.reset();  // for its memory
    nn::Module& network = loop_.network;
    network.eval();
    // Each worker has its own batch-norm statistics. Worker 0's are the ones that are saved.
    if (loop_.workers.count() > 1) network.load_buffers(loop_.workers.broadcast(network.buffers()));
    const training::Validation& validation = loop_.options.validation;
    training::Scores scores = validation.score ? validation.score() : mean_loss(*validation.loader);
    training::together(loop_.workers, [&] { check(scores); });
    loop_.state.last.scores = std::move(scores);
  }

  training::Scores mean_loss(data::Loader& loader) const {
    struct Sums {
      int64_t samples = 0;
      double loss = 0, terms = 0;
    };
    const auto sum_up = [&] {
      start_over(loader);  // so that each validation draws the same samples, in a resumed run too
      Sums own;
      for (const data::Batch& batch : loader) {
        if (!batch.inputs.defined()) continue;
        const auto terms = static_cast<double>(loop_.objective.terms(batch));
        own = {own.samples + batch.inputs.shape()[0], own.loss + terms * loop_.objective.loss(batch).item(),
               own.terms + terms};
      }
      return own;
    };
    Sums all;
    for (const Sums& theirs : training::together(loop_.workers, sum_up))
      all = {all.samples + theirs.samples, all.loss + theirs.loss, all.terms + theirs.terms};
    // Workers whose loaders take no share have each seen all the samples.
    return {all.samples * loader.options().workers / loop_.workers.count(), all.loss / all.terms};
  }

  static void check(const training::Scores& scores) {
    if (scores.samples == 0) throw Error("none of the validation samples could be read.");
    if (!std::isfinite(scores.loss))
      throw training::Diverged("the validation loss is NaN or infinite: the training diverged. Lower " +
                               option("learning_rate") + ".");
    for (const auto& [name, value] : scores.others) {
      const auto plain = [](char letter) { return std::isalnum(letter, std::locale::classic()) || letter == '_'; };
      require(!name.empty() && name != "samples" && name != "loss" && std::all_of(name.begin(), name.end(), plain),
              "Trainer", "a score is named '", name,
              "'. Name it by letters, digits and underscores, other than loss and samples.");
    }
  }

  Loop& loop_;
};

}  // namespace spool::detail
