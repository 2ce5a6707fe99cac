#include <atomic>
#include <deque>
#include <numeric>
#include <set>
#include <spool/data/loader.hpp>
#include <spool/data/vocabulary.hpp>
#include <spool/tests/support.hpp>
#include <thread>

using namespace spool;
using namespace spool::test;

namespace {

/// Sample i is a random number and i. `before` runs first, on the worker.
struct Numbers : data::Dataset {
  int64_t count;
  std::function<void(int64_t)> before;

  explicit Numbers(
      int64_t samples, std::function<void(int64_t)> action = [](int64_t) {})
      : count(samples), before(std::move(action)) {}
  int64_t size() const override { return count; }
  data::Sample sample(int64_t index, Random& random) const override {
    before(index);
    return {Tensor::from<double>({}, {random.uniform()}), Tensor::from<int64_t>({}, {index})};
  }
};

struct Epoch {
  std::vector<int64_t> order, sizes;
  std::map<int64_t, double> draws;
  bool operator==(const Epoch&) const = default;
};

Epoch read_epoch(data::Loader& loader) {
  Epoch epoch;
  for (const auto& [draws, indices] : loader) {
    epoch.sizes.push_back(indices.size());
    for (int64_t i = 0; i < indices.size(); ++i)
      epoch.draws[epoch.order.emplace_back(indices.data<int64_t>()[i])] = draws.data<double>()[i];
  }
  return epoch;
}

}  // namespace

TEST_SUITE_BEGIN("loader");

TEST_CASE("batches come in order, the last one short unless it is dropped") {
  data::Loader loader(std::make_shared<Numbers>(7), {.batch_size = 3, .threads = 3});
  const Epoch epoch = read_epoch(loader);
  CHECK(epoch.order == std::vector<int64_t>{0, 1, 2, 3, 4, 5, 6});
  CHECK(epoch.sizes == std::vector<int64_t>{3, 3, 1});
  data::Loader dropping(std::make_shared<Numbers>(7), {.batch_size = 3, .drop_last = true});
  CHECK(read_epoch(dropping).sizes == std::vector<int64_t>{3, 3});
  data::Loader small(std::make_shared<Numbers>(2), {.batch_size = 64});
  CHECK(read_epoch(small).sizes == std::vector<int64_t>{2});
}

TEST_CASE("order and randomness follow from the seed and the epoch, not from threads or timing") {
  const auto uneven = std::make_shared<Numbers>(
      50, [](int64_t index) { std::this_thread::sleep_for(std::chrono::microseconds(index % 7 * 100)); });
  data::Loader one(uneven, {.batch_size = 4, .shuffle = true, .seed = 1, .threads = 1});
  data::Loader four(uneven, {.batch_size = 4, .shuffle = true, .seed = 1, .threads = 4, .prefetch = 20});
  data::Loader other(uneven, {.batch_size = 4, .shuffle = true, .seed = 2});
  const Epoch first = read_epoch(one), second = read_epoch(one);
  CHECK(first == read_epoch(four));
  CHECK(second == read_epoch(four));
  CHECK((first.order.size() == 50 && first.draws.size() == 50));
  CHECK(first.order != second.order);
  CHECK(first.order != read_epoch(other).order);
  CHECK(first.draws.at(0) != second.draws.at(0));
  CHECK(first.draws.at(0) != first.draws.at(1));
}

TEST_CASE("workers stay a bounded way ahead, and stop when the loop is left") {
  std::atomic<int64_t> made = 0;
  {
    data::Loader loader(std::make_shared<Numbers>(100000, [&](int64_t) { ++made; }),
                        {.batch_size = 2, .threads = 2, .prefetch = 3});
    loader.next();
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
  CHECK(made <= (1 + 3) * 2);
}

TEST_CASE("the workers' shares make up the batches of one worker, and all take the same number of steps") {
  Random random;
  for (int trial = 0; trial < 30; ++trial) {
    const int64_t size = 1 + random.below(40), batch = 1 + random.below(5);
    const int workers = 2 + static_cast<int>(random.below(3));
    const Tensor numbers = Tensor::from({size}, random.permutation(size));
    const data::DatasetPointer dataset = data::from_tensors(numbers, numbers);
    data::Loader whole(dataset, {.batch_size = batch * workers, .shuffle = true});
    std::deque<data::Loader> shares;
    for (int worker = 0; worker < workers; ++worker)
      shares.emplace_back(
          dataset, data::LoaderOptions{.batch_size = batch, .shuffle = true, .worker = worker, .workers = workers});
    for (const data::Batch& expected : whole) {
      std::vector<int64_t> found;
      for (data::Loader& share : shares) {
        const Tensor inputs = share.next().value().inputs;  // undefined if there are too few samples for this worker
        for (const int64_t number : inputs.defined() ? inputs.to_vector<int64_t>() : std::vector<int64_t>())
          found.push_back(number);
      }
      CHECK(found == expected.inputs.to_vector<int64_t>());
    }
    for (data::Loader& share : shares) CHECK(!share.next());
  }
}

TEST_CASE("batches that mix their lengths have about the same number of tokens") {
  std::vector<Tokens> sentences;
  for (int64_t i = 0; i < 640; ++i) sentences.emplace_back(1 + i % 40, i + 1);
  std::set<int64_t> seen;
  for (const auto& [sources, targets] : data::Loader(data::from_tokens(sentences, sentences),
                                                     {.batch_size = 32, .shuffle = true, .mixes_lengths = true})) {
    const Tokens tokens = targets.to_vector<int64_t>();
    seen.insert(tokens.begin(), tokens.end());
    CHECK(std::abs(std::ssize(tokens) - std::count(tokens.begin(), tokens.end(), 0) - 656) <
          25);  // at random, the deviation is 65
  }
  CHECK(seen.size() == 641);
}

TEST_CASE("a loader continues from its state") {
  const data::LoaderOptions options{.batch_size = 3, .shuffle = true, .threads = 2};
  data::Loader original(std::make_shared<Numbers>(20), options);
  read_epoch(original);
  original.next();
  data::Loader resumed(std::make_shared<Numbers>(20), options);
  resumed.next();
  resumed.load_state(original.state());
  for (const size_t size : {17, 20}) {
    const Epoch epoch = read_epoch(resumed);
    CHECK(epoch == read_epoch(original));
    CHECK(epoch.order.size() == size);
  }
  CHECK(resumed.epoch() == 3);
}

TEST_CASE("a worker's exception reaches the caller at its batch") {
  const auto failing = std::make_shared<Numbers>(20, [](int64_t index) {
    if (index == 5) throw std::logic_error("five");
  });
  data::Loader loader(failing, {.batch_size = 2, .threads = 4});
  CHECK((loader.next() && loader.next()));
  CHECK_THROWS_WITH_AS(loader.next(), "five", std::logic_error);
}

TEST_CASE("bad samples stop the loader, or are reported and left out") {
  const auto spoiled = std::make_shared<Numbers>(6, [](int64_t index) {
    if (1 <= index && index <= 3) throw data::BadSample(std::to_string(index));
  });
  CHECK_THROWS_AS(data::Loader(spoiled, {.batch_size = 2}).next(), data::BadSample);
  std::string reported;
  data::Loader loader(spoiled, {.batch_size = 2, .threads = 3, .on_bad_sample = [&](const data::BadSample& bad) {
                                  reported += bad.what();
                                }});
  CHECK(read_epoch(loader).order == std::vector<int64_t>{0, 4, 5});
  CHECK(reported == "123");
}

TEST_CASE("tensors in memory are a data set, on any device") {
  const auto dataset =
      data::from_tensors(Tensor::from({3, 2}, {1, 2, 3, 4, 5, 6}), Tensor::from<int64_t>({3}, {7, 8, 9}));
  data::Loader loader(data::subset(dataset, {2, 0}), {.batch_size = 2, .threads = 2});
  const data::Batch batch = *loader.begin();
  CHECK(same_bits(batch.inputs, Tensor::from({2, 2}, {5, 6, 1, 2})));
  CHECK(batch.targets.to_vector<int64_t>() == std::vector<int64_t>{9, 7});
  CHECK((*data::Loader(dataset, {.device = Device::meta()}).begin()).inputs.device() == Device::meta());
  CHECK_ERROR(data::from_tensors(Tensor::zeros({3}), Tensor::zeros({4})), "equally many rows");
  CHECK_ERROR(data::Loader(data::subset(dataset, {})), "empty");
}

TEST_CASE("a split is seeded and random, and has no overlap") {
  const data::SplitIndices split = data::random_split(100, 0.2, 1);
  CHECK(split.validation.size() == 20);
  CHECK(split.validation == data::random_split(100, 0.2, 1).validation);
  CHECK(split.validation != data::random_split(100, 0.2, 2).validation);
  std::vector<int64_t> both;
  std::merge(split.training.begin(), split.training.end(), split.validation.begin(), split.validation.end(),
             std::back_inserter(both));
  std::vector<int64_t> all(100);
  std::iota(all.begin(), all.end(), 0);
  CHECK(both == all);
}

TEST_SUITE_END();
