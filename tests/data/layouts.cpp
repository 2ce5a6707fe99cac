// Data sets of images as people download them.
#include <filesystem>
#include <spool/data/images.hpp>
#include <spool/tests/data/download.hpp>
#include <spool/tests/data/pickles.hpp>
#include <spool/tests/support.hpp>
#include <sstream>

using namespace spool;
using namespace spool::test;

namespace {

const Tensor grey = picture(4, 4, 3, [](int64_t, int64_t, int64_t) { return 99; });

/// The names of a TFRecord file's labels, as `train` takes them, and the notes on that.
std::pair<std::string, std::string> names_of(const std::vector<int64_t>& labels, const std::string& list) {
  const Folder folder;
  std::string records;
  for (const int64_t label : labels) records += record_of(example_of(encode(grey, "png"), label));
  folder.write("train.tfrecord", records);
  folder.write("labels.txt", list);
  const auto images = data::open_images(folder.path());
  images->count_labels_from(images->likely_first_label());
  std::string names, notes;
  for (int64_t i = 0; i < images->size(); ++i) names += (i > 0 ? " " : "") + images->classes()[images->label(i)];
  for (const std::string& line : images->notes()) notes += line;
  return {names, notes};
}

}  // namespace

TEST_CASE("splits are splits, whatever they are called and however deep the classes lie") {
  for (const auto& [training, validation] :
       std::vector<std::pair<std::string, std::string>>{{"train_images", "val_images"},
                                                        {"Training", "Testing"},
                                                        {"seg_train/seg_train", "seg_test/seg_test"},
                                                        {"archive/data/train", "archive/data/valid"},
                                                        {"train2017", "val2017"},
                                                        {"TrainSet/images", "TestSet/images"}}) {
    const std::string files = detail::text(training, "/cat/a.png ", training, "/dog/b.png ", validation, "/dog/c.png");
    INFO(files);
    const Download download(files);
    CHECK(download.reading() ==
          (validation.find("est") != std::string::npos ? "a=cat b=dog || c=dog" : "a=cat b=dog | c=dog"));
  }
  CHECK(Download("office/images/cat/a.png office/images/dog/b.png").reading() == "a=cat b=dog");
  CHECK(Download("bus/a.png car/b.png train/c.png").reading() == "a=bus b=car c=train");
}

TEST_CASE("a table of labels gives the clean table's result, however it is saved") {
  const Download kaggle("train_images/a.png train_images/b.png train_images/c.png test_images/d.png");
  kaggle.write("sample_submission.csv", "id,label\nd,cat\n");
  std::vector<std::string> tables{
      "id,label\na,cat\nb,dog\nc,cat\n",
      "label,image\ncat,a.png\ndog,b.png\ncat,c.png",
      "a.png cat\nb.png dog\nc.png cat\n",
      "\ufeffLabels of May;\r\n\r\nfile; class\r\na ; cat\r\n\r\nb;dog \r\nc;cat\r\n;\r\n",
      ",width,path,species\n0,4,train_images/a.png,cat\n1,4,train_images/b.png,dog\n2,5,train_images/c.png,cat\n",
      "file\tnumber\tname\ntrain_images\\a.png\t0\tcat\ntrain_images\\b.png\t1\tdog\ntrain_images\\c.png\t0\tcat\n",
      "image_id,cat,dog\na,1,0\nb,0,1\nc,1,0\n",
      R"({"file": "a.png", "label": "cat"})"  // NOLINT(bugprone-suspicious-missing-comma): lines of one file
      "\n"
      R"({"label": "dog", "file": "b.png"})"
      "\n"
      R"({"file": "c.png", "label": "cat"})",
      gzip("id,label\na,cat\nb,dog\nc,cat\n")};
  tables.emplace_back(
      "\"id\",\"note\",\"label\"\n\"a\",\"x,\ny\",\"cat\"\n\"b\",\"\"\"\",\"dog\"\n\"c\",\"z\",\"cat\"\n");
  for (const std::string& table : tables) {
    INFO(table);
    kaggle.write("train.csv", table);
    CHECK(kaggle.reading() == "a=cat b=dog c=cat");
  }
}

TEST_CASE("a table's numbers are classes in the order of their values, and may name the split") {
  const Download download("images/1.png images/2.png images/3.png images/4.png");
  download.write("labels.csv", "label,id,split\n10,1,train\n2.0,2,train\n1,3,train\n2,4,val\n");
  CHECK(download.reading() == "1=10 2=2 3=1 | 4=2");
  CHECK(data::open_images(download.path())->classes() == std::vector<std::string>{"1", "2", "10"});
}

TEST_CASE("a table that is in doubt stops the reading, with the cause") {
  const Download download("train/a.png train/b.png train/c.png");
  const auto refuses = [&](const std::string& table, const char* why) {
    download.write("train.csv", table);
    CHECK_ERROR(download.reading(), why);
  };
  refuses("id,label\na,cat\nb,dog\na,dog\n", "lines 2 and 4");
  refuses("id,score\na,0.5\nb,0.25\nc,1\n", "holds measurements");
  refuses("id,cat,dog\na,1,1\nb,0,1\nc,1,0\n", "line 2 marks several classes");
  refuses("id,label\nx,cat\ny,dog\n", "no column names the images");
  refuses("id,colour,size\na,red,big\nb,red,small\nc,blue,small\n", "`columns` = 1,2");
  CHECK(download.reading({.table = {.columns = {"ID", "size"}}}) == "a=big b=small c=small");
  download.write("train.csv", "id,cat\na,1,0\nb,0,1\nc,1,0\n");  // a column without a name is no class
  CHECK(download.reading() == "a=1 b=0 c=1");
}

TEST_CASE("ImageNet's validation images take their labels from a list") {
  const std::string training = "train/n01/images/a.png train/n02/images/b.png ";
  for (const auto& [name, table] : std::vector<std::pair<std::string, std::string>>{
           {"val/val_annotations.txt", "c.png\tn02\t0\t32\t44\t62\nd.png\tn01\t52\t55\t57\t59\n"},
           {"val.txt", "c.png n02\nd.png n01\n"},
           {"LOC_val_solution.csv", "ImageId,PredictionString\nd,n01 85 1 499 272\nc,n02 131 0 499 254\n"}}) {
    const bool synsets = name.starts_with("LOC");
    const auto spelt = [&](std::string text) {  // that file has whole synsets
      for (size_t at = 0; synsets && (at = text.find("n0", at)) != std::string::npos; at += 9)
        text.insert(at + 1, "000000");
      return text;
    };
    const Download download(spelt(training) + "val/images/c.png val/images/d.png");
    CHECK_ERROR(download.reading(), "`label_file`");
    download.write(name, spelt(table));
    CHECK(download.reading() == spelt("a=n01 b=n02 | c=n02 d=n01"));
  }
}

TEST_CASE("a link that leads nowhere is named, as a class and as a split") {
  for (const char* link : {"train/fox", "val"}) {
    const Download download("train/cat/a.png train/dog/b.png");
    std::filesystem::create_directory_symlink(download / "unmounted", download / link);
    CHECK_ERROR(download.reading(), download / link + ": this link leads nowhere");
  }
}

TEST_CASE("torchvision's downloads of MNIST and CIFAR are read") {
  const Folder mnist, cifar;
  for (const std::string part : {"train", "t10k"}) {
    const std::string images = idx_file(Tensor::zeros({2, 4, 4}, DType::uint8)),
                      labels = idx_file(Tensor::from<uint8_t>({2}, {1, 0}));
    for (const std::string ending : {"", ".gz"}) {
      mnist.write(detail::text("MNIST/raw/", part, "-images-idx3-ubyte", ending),
                  ending.empty() ? images : gzip(images));
      mnist.write(detail::text("MNIST/raw/", part, "-labels-idx1-ubyte", ending),
                  ending.empty() ? labels : gzip(labels));
    }
  }
  CHECK((data::open_images(mnist.path())->size() == 2 && data::ImageLayout(mnist.path()).has(Split::test)));

  cifar.write("cifar-10-python.tar.gz", gzip("the archive stays beside it"));
  cifar.write("cifar-10-batches-py/data_batch_1", pickle::cifar_batch({3, 9}));
  cifar.write("cifar-10-batches-py/test_batch", pickle::cifar_batch({5}));
  pickle::Values names;
  for (const char letter : std::string("abcdefghij")) names.push_back(pickle::bytes({letter}));
  cifar.write("cifar-10-batches-py/batches.meta",
              pickle::whole(pickle::dictionary({pickle::bytes("label_names"), pickle::list(names)})));
  const auto images = data::open_images(cifar.path());
  Random random;
  CHECK((images->size() == 2 && images->classes()[images->label(1)] == "j"));
  CHECK(images->sample(1, random).input.to_vector<uint8_t>() == std::vector<uint8_t>(3072, 2));
  CHECK(data::open_images(cifar.path(), Split::validation)->label(0) == 5);
}

TEST_CASE("a name belongs to its own label, however the list numbers them") {
  for (const char* list : {"background\ncat\ndog\n", "0:background\n1:cat\n2:dog\n", "2:dog\n1:cat\n", "1 cat\n2 dog\n",
                           "cat\ndog\n", "name,id\ncat,1\ndog,2\n", "My classes:\r\n\r\n cat \r\n\"dog\";\r\n\r\n"}) {
    INFO(list);
    CHECK(names_of({1, 2, 1}, list).first == "cat dog cat");
  }
  CHECK(names_of({0, 1}, "0:cat\n1:dog\n").first == "cat dog");
  CHECK(names_of({0, 2}, "cat\nfox\ndog\n").first == "cat dog");
  CHECK_ERROR(names_of({1, 2}, "cat\ndog\nfox\n"), "`first_label`");
  CHECK_CONTAINS(names_of({0, 1, 2}, "cat\ndog\n").second, "not used");
}

TEST_CASE("a PNG with any flipped bit after its signature is refused") {
  const Folder folder;
  const std::string sound =
      encode(picture(6, 5, 3, [](int64_t y, int64_t x, int64_t c) { return 9 * y + x * c; }), "png");
  constexpr size_t signature = 8, closing_chunk = 12;
  for (size_t at = signature; at < sound.size() - closing_chunk; ++at) {
    std::string flipped = sound;
    flipped[at] = static_cast<char>(flipped[at] ^ 1 << at % 8);
    CHECK_ERROR(data::read_image(folder.write("a.png", flipped)), "a.png");
  }
}

TEST_CASE("a BMP in run lengths is named as that") {
  const Folder folder;
  std::string bytes = encode(grey, "bmp");
  bytes[30] = 1;
  CHECK_ERROR(data::read_image(folder.write("a.bmp", bytes)), "RLE");
}
