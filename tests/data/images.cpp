#include <filesystem>
#include <set>
#include <spool/core/math.hpp>
#include <spool/data/images.hpp>
#include <spool/data/loader.hpp>
#include <spool/tests/data/formats.hpp>
#include <spool/tests/support.hpp>

using namespace spool;
using namespace spool::test;
using Crop = data::Augmentation::Crop;
namespace fs = std::filesystem;

namespace {

Tensor ramp(int64_t height = 16, int64_t width = 24) {
  return picture(height, width, 3, [](int64_t y, int64_t x, int64_t channel) {
    return channel == 0 ? 4 * y : channel == 1 ? 4 * x : 200;
  });
}

std::vector<int64_t> labels_of(const std::shared_ptr<data::Images>& images) {
  images->preprocessing.size = 4;
  return (*data::Loader(images, {.batch_size = 100, .threads = 2}).begin()).targets.to_vector<int64_t>();
}

void write_pictures(const Folder& folder, const std::vector<std::string>& names) {
  for (const std::string& name : names) folder.write(name, encode(ramp(), "png"));
}

}  // namespace

TEST_CASE("pictures are decoded by their content, with grey spread and alpha dropped") {
  const Folder folder;
  const auto decoded = [&](const Tensor& pixels, const char* format) {
    return data::read_image(folder.write("사진 1.jpg", encode(pixels, format)));
  };
  CHECK(same_bits(decoded(ramp(), "png"), ramp()));
  CHECK(same_bits(decoded(ramp(), "bmp"), ramp()));
  CHECK(largest_difference(decoded(ramp(), "jpeg"), ramp()) <= 4);
  CHECK(same_bits(decoded(pad(ramp(), 2, 0, 1), "png"), ramp()));
  const Tensor grey = slice(ramp(), 2, 0, 1);
  CHECK(same_bits(decoded(grey, "png"), broadcast_to(grey, ramp().shape())));
}

TEST_CASE("an EXIF orientation is applied") {
  const Folder folder;
  const std::string jpeg = encode(ramp(), "jpeg");
  const Tensor stored = data::read_image(folder.write("plain.jpg", jpeg));
  const auto mirror = [](const Tensor& x, int axis) {
    std::vector<Tensor> lines;
    for (int64_t i = x.shape()[axis]; i > 0; --i) lines.push_back(slice(x, axis, i - 1, i));
    return concatenate(lines, axis);
  };
  const Tensor turned = transpose(stored, 0, 1);
  const std::vector<Tensor> expected{stored, mirror(stored, 1), mirror(mirror(stored, 0), 1), mirror(stored, 0),
                                     turned, mirror(turned, 1), mirror(mirror(turned, 0), 1), mirror(turned, 0)};
  for (char orientation = 1; orientation <= 8; ++orientation) {
    const std::string exif{'\xff', '\xe1', 0, 34,   'E', 'x', 'i', 'f', 0, 0, 'M', 'M',         0, 42, 0, 0, 0, 8,
                           0,      1,      1, 0x12, 0,   3,   0,   0,   0, 1, 0,   orientation, 0, 0,  0, 0, 0, 0};
    CHECK(same_bits(data::read_image(folder.write("turned.jpg", std::string(jpeg).insert(2, exif))),
                    expected[orientation - 1]));
  }
}

TEST_CASE("an undecodable image is an error with its path and the cause") {
  const Folder folder;
  const auto error_for = [&](const std::string& bytes) {
    return error_of([&] { data::read_image(folder.write("x.jpg", bytes)); });
  };
  CHECK_CONTAINS(error_for(""), folder / "x.jpg: cannot decode the image: the file is empty");
  CHECK_CONTAINS(error_for("<html>"), "not a JPEG");
  CHECK_CONTAINS(error_for("RIFF1234WEBPVP8 "), "cannot decode");
  for (const char* format : {"jpeg", "png", "bmp"}) {
    const std::string whole = encode(ramp(), format);
    CHECK_CONTAINS(error_for(whole.substr(0, whole.size() - 20)), "cut off");
  }
  const std::string huge{0, 0, 0x44, 0, 0, 0, 0x44, 0, 8, 2, 0, 0, 0};
  CHECK_CONTAINS(error_for(encode(ramp(), "png").replace(8, 25, png_chunk("IHDR", huge))), "268435456");
  CHECK_THROWS_AS(data::read_image(folder / "absent.png"), data::BadSample);
}

TEST_CASE("evaluation resizes the short side with antialiasing, and takes the middle") {
  const Tensor cropped = data::crop_image(ramp(32, 64), {.size = 8, .crop_fraction = 0.5});
  // Halving puts output pixel i at 2i + 0.5 of the source, and the crop starts at (4, 12).
  CHECK(largest_difference(cropped, picture(8, 8, 3, [](int64_t y, int64_t x, int64_t c) {
                             return c == 0 ? 8 * (y + 4) + 2 : c == 1 ? 8 * (x + 12) + 2 : 200;
                           })) == 0);
  const Tensor stripes = picture(90, 90, 1, [](int64_t, int64_t x, int64_t) { return x % 2 * 254; });
  CHECK(largest_difference(data::crop_image(stripes, {.size = 8}), Tensor::full({8, 8, 1}, 127)) <= 4);
}

TEST_CASE("a flat picture of any shape stays flat at any size") {
  Random random(1);
  for (int round = 0; round < 200; ++round) {
    const auto side = [&] { return 1 + random.below(int64_t{1} << random.below(8)); };
    const Tensor flat = picture(side(), side(), 3, [](int64_t, int64_t, int64_t) { return 255; });
    const data::Preprocessing preprocessing{{side(), side()}, random.uniform(0.5, 1)};
    const Tensor result = data::crop_image(flat, preprocessing, {round % 2 == 0 ? Crop::none : Crop::resized}, random);
    REQUIRE(largest_difference(result, Tensor::full({preprocessing.size.height, preprocessing.size.width, 3}, 255)) ==
            0);
  }
}

TEST_CASE("the padded crop takes every shift of up to 4 pixels, flipped and not") {
  Random random(1);
  std::set<std::tuple<int, int, int>> seen;
  for (int round = 0; round < 3000; ++round) {
    const Tensor result = data::crop_image(ramp(16, 16), {16, 1}, {.crop = Crop::padded, .flip = true}, random);
    const uint8_t* middle = result.data<uint8_t>() + int64_t{8 * 16 + 8} * 3;
    const bool flipped = middle[4] < middle[1];
    seen.emplace(middle[0] / 4 - 8, middle[1] / 4 - (flipped ? 7 : 8), flipped);
  }
  CHECK(seen.size() == 9 * 9 * 2);
  CHECK((*seen.begin() == std::tuple(-4, -4, 0) && *seen.rbegin() == std::tuple(4, 4, 1)));
}

TEST_CASE("the resized crop takes from 8% to all of the area, and flips half") {
  Random random(1);
  std::vector<double> shares;
  int flips = 0;
  for (int round = 0; round < 400; ++round) {
    const Tensor result = data::crop_image(ramp(60, 60), {.size = 64}, {.crop = Crop::resized, .flip = true}, random);
    const uint8_t *first = result.data<uint8_t>(), *last = first + result.size() - 3;
    shares.push_back((last[0] - first[0] + 4) * (std::abs(last[1] - first[1]) + 4) / (240.0 * 240));
    flips += last[1] < first[1] ? 1 : 0;
  }
  std::sort(shares.begin(), shares.end());
  CHECK((0.07 < shares.front() && shares.front() < 0.1 && shares.back() > 0.9));
  CHECK(std::abs(flips - 200) < 40);
}

TEST_CASE("pixels are normalised per channel") {
  const Tensor found = data::normalize(Tensor::from<uint8_t>({1, 3}, {0, 51, 255}),
                                       {.mean = {0.5F, 0, 0.5F}, .deviation = {1, 2, 0.25F}});
  CHECK(largest_difference(found, Tensor::from({1, 3}, {-0.5F, 0.1F, 2})) < 1e-6);
}

TEST_CASE("a batch of any size is normalised as each pixel alone") {
  const Tensor pixels =
      picture(37, 11, 3, [](int64_t y, int64_t x, int64_t c) { return (7 * y + 31 * x + 90 * c) % 256; });
  const Tensor expected = (pixels.to(DType::float32) / 255 - Tensor::from({3}, {0.485F, 0.456F, 0.406F})) /
                          Tensor::from({3}, {0.229F, 0.224F, 0.225F});
  CHECK(largest_difference(data::normalize(pixels, {}), expected) < 1e-5);
}

TEST_CASE("class folders are numbered in byte order, and litter is neither class nor sample") {
  const Folder folder;
  write_pictures(folder, {"cat/1.JPEG", "cat/deep/2.png", "Zebra/1.png", "train/1.jpg", "cat/._1.jpg",
                          ".ipynb_checkpoints/1.png", "__MACOSX/1.png"});
  for (const char* name : {"README", "cat/.DS_Store", "cat/Thumbs.db", "cat/1.MOV", "cat/1.jpg:Zone.Identifier"})
    folder.write(name, "litter");
  fs::create_directory_symlink(folder.path(), folder / "cat/loop");
  fs::create_directory_symlink(folder / "Zebra", folder / "linked");
  const auto images = data::open_images(folder.path());
  CHECK(images->classes() == std::vector<std::string>{"Zebra", "cat", "linked", "train"});
  CHECK(labels_of(images) == std::vector<int64_t>{0, 1, 1, 2, 3});
  CHECK_FALSE(data::ImageLayout(folder.path()).has(data::Split::validation));
}

TEST_CASE("validation labels follow the training names") {
  const Folder folder;
  write_pictures(folder, {"train/a/1.png", "train/b/1.png", "train/c/1.png", "test/c/1.png"});
  const auto validation = data::open_images(folder.path(), data::Split::validation);
  validation->use_classes(data::open_images(folder.path())->classes());
  CHECK(labels_of(validation) == std::vector<int64_t>{2});
  CHECK_ERROR(validation->use_classes({"a", "b"}), "the class 'c' is not among the 2 classes");
}

TEST_CASE("splits are told from classes by their names and by what they hold") {
  for (const auto& [files, classes] : std::map<std::vector<std::string>, std::vector<std::string>>{
           {{"valid/1.png", "invalid/1.png"}, {"invalid", "valid"}},
           {{"test/cat/1.png"}, {"cat"}},
           {{"seg_train/cat/1.png", "seg_train/dog/1.png", "seg_test/dog/1.png"}, {"dog"}},
           {{"Train/cat/1.png", "test_set/1.png"}, {"cat"}},
           {{"\u1100\u1162/1.png"}, {"개"}}}) {
    const Folder folder;
    write_pictures(folder, files);
    CHECK(data::open_images(folder.path(), data::Split::validation)->classes() == classes);
  }
}

TEST_CASE("a missing or empty folder says what is expected") {
  const Folder folder;
  CHECK_ERROR(data::open_images(folder / "absent"), "absent: cannot open the folder: No such file");
  CHECK_ERROR(data::open_images(folder.path()), "the folder has no images");
  write_pictures(folder, {"1.png"});
  CHECK_ERROR(data::open_images(folder.path()), "in no class folder");
  CHECK_ERROR(data::open_images(folder / "1.png"), "this is a file");
  fs::create_directory(folder / "dogs");
  write_pictures(folder, {"cats/1.png"});
  CHECK_ERROR(data::open_images(folder.path()), "dogs: this class folder has no images");
  fs::remove_all(folder / "cats");
  write_pictures(folder, {"train/1.png", "test/1.png"});
  CHECK_ERROR(data::open_images(folder.path()), "train: the images here are in no class folder");
}

TEST_CASE("IDX files, plain or gzipped, keep their size and channel") {
  const Folder folder;
  const Tensor pixels = picture(3, 4, 5, [](int64_t n, int64_t y, int64_t x) { return 80 * n + 5 * y + x; });
  folder.write("train-images-idx3-ubyte.gz", gzip(idx_file(pixels)));
  folder.write("train-labels-idx1-ubyte.gz", gzip(idx_file(Tensor::from<uint8_t>({3}, {2, 0, 1}))));
  folder.write("t10k-images.idx3-ubyte", idx_file(slice(pixels, 0, 0, 1)));
  folder.write("t10k-labels.idx1-ubyte", idx_file(Tensor::from<uint8_t>({1}, {1})));
  const data::Batch batch = *data::Loader(data::open_images(folder.path()), {.batch_size = 3}).begin();
  CHECK(largest_difference(batch.inputs, pixels.to(DType::float32).reshape({3, 4, 5, 1}) / 127.5F - 1) < 1e-6);
  CHECK(batch.targets.to_vector<int64_t>() == std::vector<int64_t>{2, 0, 1});
  CHECK(labels_of(data::open_images(folder.path(), data::Split::validation)) == std::vector<int64_t>{1});
}

TEST_CASE("damaged IDX files are refused by name") {
  const Folder folder;
  const std::string images = idx_file(picture(2, 3, 3, [](int64_t n, int64_t, int64_t) { return n; }));
  const auto error_for = [&](const std::string& bytes) {
    folder.write("train-images-idx3-ubyte", bytes);
    return error_of([&] { labels_of(data::open_images(folder.path())); });
  };
  CHECK_CONTAINS(error_for(images), "train-labels-idx1-ubyte, are not beside it");
  folder.write("train-labels-idx1-ubyte", idx_file(Tensor::from<uint8_t>({2}, {0, 1})));
  CHECK_CONTAINS(error_for(images.substr(0, images.size() - 1)), "cut off");
  CHECK_CONTAINS(error_for(images + "x"), "does not end");
  CHECK_CONTAINS(error_for(idx_file(Tensor::zeros({3, 3, 3}, DType::uint8))), "3 images, but 2 labels");
  Random random(1);
  for (int round = 0; round < 300; ++round) {
    const std::string error = error_for(mutate(round % 2 == 0 ? images : gzip(images), random));
    if (error != "no error") CHECK_CONTAINS(error, "train-images-idx3-ubyte");
  }
}

TEST_CASE("a crop keeps to its least area, and erasing changes half of the pictures") {
  const Folder folder;
  folder.write("a/ramp.png", encode(ramp(60, 60), "png"));
  const auto images = data::open_images(folder.path());
  images->preprocessing = {.size = 60, .crop_fraction = 1};
  const auto draw = [&](int seed) {
    Random random(seed);
    return images->sample(0, random).input.to(DType::float32);
  };
  const Tensor whole = draw(0);
  int erased = 0;
  for (int seed = 0; seed < 100; ++seed) {
    images->augmentation = {.crop = Crop::resized, .least_area = 1};
    CHECK(largest_difference(draw(seed), whole) == 0);
    images->augmentation = {.erase = true};
    const Tensor pixels = draw(seed), changed = minimum(max(abs(pixels - whole), 2, {.keep_axis = true}), 1.0F);
    erased += max(changed).item() > 0 ? 1 : 0;
    CHECK(mean(changed).item() < 0.35);
    CHECK(max(changed * abs(pixels - Tensor::from({3}, {124, 116, 104}))).item() == 0);
  }
  CHECK((35 < erased && erased < 65));
}
