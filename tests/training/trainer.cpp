// The Trainer, as a program that embeds it sees it. The tests of `spool train` add signals, kills and workers.
#include <filesystem>
#include <spool/spool.hpp>
#include <spool/tests/support.hpp>

using namespace spool;
using namespace spool::test;
using namespace spool::training;

namespace {

/// Points, and whether their coordinates add up to more than zero.
struct Halves : data::Dataset {
  int64_t count = 50, bad = -1;

  int64_t size() const override { return count; }
  data::Sample sample(int64_t index, Random& random) const override {
    if (index == bad) throw data::BadSample("that sample is unreadable.");
    const Tensor point = uniform({4}, -1, 1, random.next_key());
    return {point, Tensor::from<int64_t>({}, {sum(point).item() > 0 ? 1 : 0})};
  }
};

struct Setup {
  nn::Sequential net;
  std::optional<optim::Adam> adam;
  std::shared_ptr<Halves> points = std::make_shared<Halves>();
  data::Loader loader, unseen{std::make_shared<Halves>(), {.batch_size = 16, .seed = 9}};

  explicit Setup(float dropout = 0.2F, int64_t batch_size = 8, int64_t width = 16)
      : loader(points, {.batch_size = batch_size, .shuffle = true}) {
    set_seed(1);
    net.append<nn::Dense>(4, width);
    net.append(relu);
    net.append<nn::Dropout>(dropout);
    net.append<nn::Dense>(width, 2);
    adam.emplace(net.parameters(), optim::AdamOptions{.learning_rate = 0.02});
  }

  Variable loss(const data::Batch& batch) { return cross_entropy(net(batch.inputs), batch.targets); }
  Summary fit(TrainerOptions options, Observer&& observer = Observer()) {
    Trainer trainer(
        net, *adam, loader, [&](const data::Batch& batch) { return loss(batch); }, std::move(options));
    trainer.observe(observer);
    return trainer.fit();
  }
};

struct StopAfter : Observer {
  int64_t last, seen = 0;

  explicit StopAfter(int64_t step) : last(step) {}
  void on_step(const Step& step) override { seen = step.number; }
  bool wants_stop() override { return seen >= last; }
};

struct Diary : Observer {
  std::string& text;

  explicit Diary(std::string& lines) : text(lines) {}
  void on_begin(const Plan& plan) override { text += detail::text("begin(", plan.steps, ",", plan.epochs, ") "); }
  void on_step(const Step& step) override {
    text += detail::text(step.number, ":", step.samples, "@", step.learning_rate, " ");
  }
  void on_epoch(const Epoch& epoch) override {
    text += detail::text("epoch(", epoch.samples, ",", epoch.scores->samples, ") ");
  }
  void on_end(const Summary& summary) override { text += summary.finished ? "finished" : "stopped"; }
};

}  // namespace

TEST_CASE("a trainer gives the weights of the plain loop") {
  Setup plain(0);
  for (int epoch = 0; epoch < 3; ++epoch) {
    for (const data::Batch& batch : plain.loader) {
      Tape tape;
      tape.backward(plain.loss(batch));
      plain.adam->step();
    }
  }
  Setup trained(0);
  CHECK(trained.fit({.epochs = 3}).steps == 21);
  CHECK(same_bits(trained.net.state(), plain.net.state()));

  Setup pieces(0);
  pieces.fit({.epochs = 3, .accumulate = 3});
  for (const auto& [name, tensor] : pieces.net.state())
    CHECK(largest_difference(tensor, plain.net.state().at(name)) < 1e-4);
}

TEST_CASE("observers hear of every step and epoch, with the schedule's rates") {
  Setup setup(0, 32);
  std::string heard;
  const auto halving = [](int64_t /*steps*/, int64_t per_epoch) { return optim::step_schedule(0.5, {per_epoch}, 0.5); };
  setup.fit({.steps = 3, .schedule = halving, .validation = setup.unseen}, Diary(heard));
  CHECK(heard == "begin(3,2) 1:32@0.5 2:18@0.5 epoch(50,50) 3:32@0.25 epoch(32,50) finished");
}

TEST_CASE("a run that is stopped at any step and resumed ends with the same bits and scores") {
  const Folder folder;
  const auto fit = [&](const std::string& name, int64_t last) {
    Setup setup;
    const auto cosine = [](int64_t steps, int64_t) { return optim::cosine_schedule(0.05, steps); };
    return setup.fit(
        {.epochs = 2, .schedule = cosine, .validation = setup.unseen, .out = folder / name, .resume = true},
        StopAfter(last));
  };
  const Summary whole = fit("whole", 99);
  for (int64_t last = 1; last < 14; ++last) CHECK(!fit("parts", last).finished);
  CHECK(fit("parts", 99).scores->loss == whole.scores->loss);
  for (const std::string name : {"/model.safetensors", "/best.safetensors"})
    CHECK(bool{read_file(folder / "whole" + name) == read_file(folder / "parts" + name)});
}

TEST_CASE("the best weights are those with the highest first score") {
  const Folder folder;
  Setup setup;
  std::vector<NamedTensors> states;
  const auto score = [&] {
    for (auto& [name, tensor] : states.emplace_back(setup.net.state())) tensor = tensor.clone();
    return Scores{5, 1 / static_cast<double>(states.size()), {{"f1", states.size() == 2 ? 0.9 : 0.1}}};
  };
  setup.fit({.epochs = 3, .validation = {5, score}, .out = folder.path()});
  CHECK(same_bits(load_safetensors(folder / "best.safetensors").tensors, states.at(1)));
  CHECK_CONTAINS(read_file(folder / "metrics.jsonl"), R"("val_f1":0.9)");
}

TEST_CASE("a budget changes no bit, and one that is too small says so") {
  Setup free;
  free.fit({});
  Setup bound;
  bound.fit({.memory_budget = resident_memory() + (int64_t{1} << 30)});
  CHECK(same_bits(bound.net.state(), free.net.state()));
  CHECK_ERROR(Setup().fit({.memory_budget = 1 << 20}), "leaves nothing for tensors");
}

TEST_CASE("a bad sample costs no work, and a loss of NaN saves nothing") {
  const Folder folder;
  Setup setup;
  setup.points->bad = 7;
  data::Loader in_order(setup.points, {.batch_size = 2});
  const auto loss = [&](const data::Batch& batch) { return setup.loss(batch); };
  CHECK_ERROR(Trainer(setup.net, *setup.adam, in_order, loss, {.out = folder / "bad"}).fit(), "unreadable");
  setup.points->bad = -1;
  struct : Observer {
    void on_begin(const Plan& plan) override { CHECK(plan.steps_taken == 3); }
  } witness;
  Trainer again(setup.net, *setup.adam, in_order, loss, {.out = folder / "bad", .resume = true});
  again.observe(witness);
  CHECK(again.fit().steps == 25);

  const auto nan = [&](const data::Batch& batch) { return log(-setup.loss(batch)); };
  CHECK_THROWS_AS(Trainer(setup.net, *setup.adam, setup.unseen, nan, {.out = folder / "nan"}).fit(), Diverged);
  CHECK(!std::filesystem::exists(folder / "nan/model.safetensors"));
}

TEST_CASE("a trainer refuses what would lose or mix up work") {
  const Folder folder;
  Setup().fit({.out = folder.path()});
  CHECK_ERROR(Setup().fit({.out = folder.path()}), "holds a run already. Pass `resume`");
  CHECK_ERROR(Setup(0.2F, 4).fit({.out = folder.path(), .resume = true}), "the batch size");
  CHECK_ERROR(Setup(0.2F, 8, 17).fit({.out = folder.path(), .resume = true}), "The folder is as it was");
  CHECK_ERROR(Setup().fit({.resume = true}), "need `out`");
  CHECK_ERROR(Setup().fit({.epochs = 0}), "must be positive");
  Setup setup;
  CHECK_ERROR(setup.fit({.validation = setup.loader}), "a loader of its own");
  const auto each = [&](const data::Batch& batch) { return setup.net(batch.inputs); };
  CHECK_ERROR(Trainer(setup.net, *setup.adam, setup.loader, each).fit(), "not a single number");
}
