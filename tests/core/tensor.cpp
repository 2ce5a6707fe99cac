// Tensors, their memory, random numbers and errors.
#include <cmath>
#include <numeric>
#include <spool/core/layer_math.hpp>
#include <spool/core/math.hpp>
#include <spool/core/profile.hpp>
#include <spool/tests/support.hpp>

using namespace spool;
using namespace spool::test;

TEST_CASE("copies and reshapes share their numbers, and clones do not") {
  Tensor a = Tensor::from({2, 2}, {1, 2, 3, 4});
  const Tensor view = a.reshape({-1}), copy = a.clone();
  const int64_t version = view.version();
  a += 10;
  CHECK(view.to_vector() == std::vector<float>{11, 12, 13, 14});
  CHECK(view.version() > version);
  CHECK(copy.to_vector() == std::vector<float>{1, 2, 3, 4});
}

TEST_CASE("arithmetic reuses a temporary's memory, but never that of a tensor in use") {
  const Tensor kept = Tensor::full({100}, 2);
  Tensor temporary = kept + 1;
  const float* address = temporary.data();
  CHECK((std::move(temporary) * kept).data() == address);
  CHECK(sum(kept.reshape({10, 10}) * 3).item() == 600);
  CHECK(sum(kept).item() == 200);
}

TEST_CASE("dtypes convert, and integers saturate") {
  const Tensor x = Tensor::from({4}, {-1.5F, 0.25F, 300, NAN});
  CHECK(x.to_vector<uint8_t>() == std::vector<uint8_t>{0, 0, 255, 0});
  CHECK(x.to_vector<int64_t>() == std::vector<int64_t>{-1, 0, 300, 0});
  for (const DType half : {DType::float16, DType::bfloat16}) {
    CHECK(x.to(half).bytes() == 8);
    CHECK(slice(x.to(half), 0, 0, 3).to_vector() == std::vector<float>{-1.5F, 0.25F, 300});
  }
}

TEST_CASE("tensors with no elements work") {
  const Tensor none = Tensor::zeros({0, 3});
  CHECK(sum(none, 0).to_vector() == std::vector<float>{0, 0, 0});
  CHECK(concatenate({none, Tensor::full({1, 3}, 1)}, 0).to_vector() == std::vector<float>{1, 1, 1});
  CHECK(matmul(none, none, {.transpose_a = true}).to_vector() == std::vector<float>(9));
  CHECK(matmul(transpose(none), none).to_vector() == std::vector<float>(9));
  CHECK(relu(none + 1).shape() == none.shape());
}

TEST_CASE("errors name the op and the shapes") {
  const Tensor a = Tensor::zeros({2, 3}), b = Tensor::zeros({4, 5});
  CHECK_ERROR(a + b, "add: the shapes (2, 3) and (4, 5) do not broadcast");
  CHECK_ERROR(matmul(a, b), "matmul: cannot multiply (2, 3) by (4, 5)");
  CHECK_ERROR(a.reshape({4, -1}), "the 6 values of (2, 3) do not fill (4, -1)");
  CHECK_ERROR(sum(a, 2), "(2, 3) has no axis 2");
  CHECK_ERROR(slice(a, 1, 1, 4), "not within axis 1 of (2, 3)");
  CHECK_ERROR(permute(a, {0, 0}), "each of the 2 axes");
  CHECK_ERROR(concatenate({a, b}, 0), "may differ only along axis 0");
  CHECK_ERROR(a.item(), "(2, 3) is not a single number");
  CHECK_ERROR(a + a.to(DType::float64), "holds float64, but float32 is needed");
  CHECK_ERROR(a + a.to(Device::meta()), "on meta");
  CHECK_ERROR(a.to(Device::meta()).data(), "only CPU tensors");
  CHECK_ERROR(Tensor::from({3}, {1, 2}), "holds 3 values, not 2");
  CHECK_ERROR(Tensor::zeros({-1}), "negative");
  CHECK_ERROR(relu(Tensor()), "undefined");
}

TEST_CASE("a tensor too large for memory is an error, not a crash") {
  CHECK_THROWS_AS(Tensor::empty({available_memory()}), OutOfMemory);
  CHECK_THROWS_AS(Tensor::empty({1LL << 40, 1LL << 40}), OutOfMemory);
}

TEST_CASE("live tensors never overlap, and freed memory is counted as free") {
  const int64_t before = memory_use(Device::cpu()).bytes;
  Random random(1);
  std::vector<Tensor> live(24);
  for (int round = 0; round < 2000; ++round) {
    const int64_t slot = random.below(std::ssize(live));
    if (live[slot].defined()) REQUIRE(max(abs(live[slot] - static_cast<float>(slot))).item() == 0);
    live[slot] = Tensor::full({1 + random.below(int64_t{1} << random.below(18))}, static_cast<float>(slot));
    REQUIRE(reinterpret_cast<uintptr_t>(live[slot].data()) % 64 == 0);
  }
  live.clear();
  CHECK(memory_use(Device::cpu()).bytes == before);
}

TEST_CASE("the meta device counts memory and arithmetic, and takes neither") {
  const DeviceScope meta(Device::meta());
  const Profile profile;
  const Tensor huge = Tensor::empty({1 << 20, 1 << 20});
  reset_peak_memory(Device::meta());
  CHECK(matmul(huge, huge).shape() == huge.shape());
  CHECK(memory_use(Device::meta()).peak_bytes == 2 * huge.bytes());
  CHECK(profile.entries.back().flops == 0x1p61);
}

TEST_CASE("kernels leave the caller's floating-point mode alone") {
  sum(Tensor::full({1 << 18}, 1));
  volatile float tiny = 1e-38F;
  CHECK(tiny / 100 > 0);
}

TEST_CASE("a random number depends on its key and index alone") {
  const RandomKey key = Random(5).next_key();
  const Tensor many = normal({100001}, 0, 1, key);
  const Threads threads(3);
  CHECK(same_bits(slice(many, 0, 0, 50003), normal({50003}, 0, 1, key)));
  CHECK_FALSE(same_bits(many, normal({100001})));
}

TEST_CASE("random numbers have their distributions") {
  const Tensor bell = normal({400000}, 3, 2) - 3, flat = uniform({400000}, -1, 3);
  CHECK(std::abs(mean(bell).item()) < 0.02);
  CHECK(mean(square(bell)).item() == doctest::Approx(4).epsilon(0.01));
  CHECK(mean(square(square(bell))).item() == doctest::Approx(48).epsilon(0.03));
  CHECK(std::abs(mean(slice(bell, 0, 1, 400000) * slice(bell, 0, 0, -1)).item()) < 0.04);
  CHECK(mean(flat).item() == doctest::Approx(1).epsilon(0.01));
  CHECK((max(flat).item() <= 3 && max(-flat).item() <= 1 && max(flat).item() > 2.99));
}

TEST_CASE("a generator shuffles, forks and continues from its state") {
  Random random(3);
  std::vector<int64_t> order = random.permutation(100);
  CHECK_FALSE(std::is_sorted(order.begin(), order.end()));
  std::sort(order.begin(), order.end());
  CHECK((order.front() == 0 && order.back() == 99 && std::adjacent_find(order.begin(), order.end()) == order.end()));
  CHECK(random.fork(1).uniform() != random.fork(2).uniform());
  Random resumed;
  resumed.load_state(random.state());
  CHECK(resumed.uniform() == random.uniform());
}

TEST_CASE("a profile counts a kernel's bytes, its real arithmetic and its tasks, and 64 threads give the bits of one") {
  const Threads many(64);
  for (const auto& [side, channels, kernel] :
       {std::array<int64_t, 3>{7, 512, 1}, {7, 512, 3}, {14, 256, 3}, {56, 64, 3}}) {
    const Tensor x = normal({8, side, side, channels}), weight = normal({kernel, kernel, channels, channels});
    const detail::Sliding sliding{1, kernel / 2};
    const auto passes = [&] {
      NamedTensors results;
      results["y"] = detail::conv2d(x, weight, {}, sliding, false, &results["moments"]);
      results["dx"] = detail::conv2d_input_gradient(x, weight, x.shape(), sliding, {});
      results["dweight"] = detail::conv2d_weight_gradient(x, x, weight.shape(), sliding);
      return results;
    };
    const Profile profile;
    const NamedTensors shared = passes();
    for (const Profile::Entry& entry : profile.entries)
      CHECK((entry.tasks > 1 && (entry.executed_flops < entry.flops) == (kernel == 3)));
    CHECK(profile.entries.at(2).bytes == 2 * x.bytes() + weight.bytes());
    const Threads one(1);
    CHECK(same_bits(shared, passes()));
  }
}
