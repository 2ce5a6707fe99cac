#include <locale>
#include <spool/spool.hpp>
#include <spool/tests/support.hpp>

using namespace spool;
using namespace spool::test;

namespace {

/// A user's loop, which goes on from the file if there is one.
NamedTensors train_to(int64_t steps, const std::string& path) {
  set_seed(1);
  nn::Sequential net;
  net.append<nn::Dense>(3, 8);
  net.append<nn::BatchNorm>(8);
  net.append<nn::Dropout>(0.3F);
  net.append<nn::Dense>(8, 1);
  optim::Adam adam(net.parameters());
  const Tensor inputs = normal({10, 3});
  data::Loader loader(data::from_tensors(inputs, normal({10, 1})), {.batch_size = 4, .shuffle = true});
  int64_t step = 0;
  const Checkpoint checkpoint(path, {{"model", net}, {"optimizer", adam}, {"loader", loader}, {"step", step}});
  checkpoint.load();
  while (step < steps) {
    const std::optional<data::Batch> batch = loader.next();
    if (!batch) continue;
    Tape tape;
    tape.backward(mean_squared_error(net(batch->inputs), batch->targets));
    adam.set_learning_rate(optim::cosine_schedule(0.01, 20)(step++));
    adam.step();
  }
  checkpoint.save();
  return net.state();
}

}  // namespace

TEST_CASE("a loop that is resumed after any step ends with the same bits") {
  const Folder folder;
  const NamedTensors whole = train_to(8, folder / "whole");
  for (int64_t steps = 0; steps < 8; ++steps) CHECK(!same_bits(whole, train_to(steps, folder / "pieces")));
  CHECK(same_bits(whole, train_to(8, folder / "pieces")));
  CHECK(bool{read_file(folder / "whole") == read_file(folder / "pieces")});
}

TEST_CASE("a damaged checkpoint is refused") {
  const Folder folder;
  train_to(2, folder / "whole");
  const std::string bytes = read_file(folder / "whole");
  Random random;
  for (int trial = 0; trial < 300; ++trial) {
    const std::string path = folder.write("damaged", mutate(bytes, random));
    // Only a change that means nothing, such as a tab for the header's padding, may pass.
    const std::string error = error_of([&] { train_to(2, path); });
    CHECK((error == "no error" ? read_file(path) == bytes : error.starts_with(path)));
  }
}

TEST_CASE("a checkpoint of other facts, parts or versions names the difference, and changes nothing") {
  const Folder folder;
  int64_t step = 7;
  CHECK(!Checkpoint(folder / "c", {{"step", step}}).load());
  Checkpoint(folder / "c", {{"step", step}}, {{"batch size", "32"}}).save();
  step = 0;
  CHECK_ERROR(Checkpoint(folder / "c", {{"step", step}}, {{"batch size", "64"}}).load(),
              "batch size was 32, and is now 64");
  CHECK_ERROR(Checkpoint(folder / "c", {{"epoch", step}}, {{"batch size", "32"}}).load(),
              "parts random, step, not epoch, random");
  CHECK_ERROR(Checkpoint(folder / "c", {{"random", step}}), "is taken");
  TensorFile file = load_safetensors(folder / "c");
  file.metadata["spool.checkpoint"] = "2";
  save_safetensors(folder / "c", file);
  CHECK_ERROR(Checkpoint(folder / "c", {{"step", step}}).load(), "Use a newer spool");
  CHECK(step == 0);
}

TEST_CASE("a locale with a decimal comma changes no file") {
  struct German : std::numpunct<char> {
    char do_decimal_point() const override { return ','; }
    char do_thousands_sep() const override { return '.'; }
    std::string do_grouping() const override { return "\1"; }
  };
  const Folder folder;
  train_to(2, folder / "plain");
  const std::locale before = std::locale::global({std::locale::classic(), new German});
  train_to(1, folder / "german");
  train_to(2, folder / "german");
  const std::string number = detail::text(0.5, " ", 1000);
  std::locale::global(before);
  CHECK(bool{read_file(folder / "plain") == read_file(folder / "german")});
  CHECK(number == "0.5 1000");
}
