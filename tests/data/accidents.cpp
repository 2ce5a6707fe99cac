// What ordinarily happens to a data set gives its true meaning or an error, and never another meaning.
#include <spool/tests/data/download.hpp>
#include <spool/tests/data/pickles.hpp>

using namespace spool;
using namespace spool::test;
using Words = std::vector<std::string>;

namespace {

/// The reading of pictures a, b, c, ... with these cells as their labels.
std::string with_labels(const Words& cells, const std::string& heading = "label") {
  const Download download;
  std::string table = "file," + heading + "\n";
  for (size_t i = 0; i < cells.size(); ++i) {
    const std::string name = std::string{static_cast<char>('a' + i)} + ".png";
    add_pictures(download, name);
    table += name + "," + cells[i] + "\n";
  }
  download.write("labels.csv", table);
  return download.reading();
}

/// A data set whose meaning is known, as files by their paths. A picture's file is "".
struct MadeUp {
  enum Layout { folders, split_folders, splits_in_classes, table, table_with_splits, table_in_each_split, layouts };
  struct Picture {
    std::string name, label, split, path = {};
  };
  Layout layout;
  std::vector<Picture> pictures;
  std::map<std::string, std::string> tables = {};

  explicit MadeUp(Random& random) : layout(static_cast<Layout>(random.below(layouts))) {
    const std::vector<Words> all{
        {"cat", "dog"}, {"bus", "car", "train"}, {"0", "1", "2"}, {"part time", "test tube", "\u00e9t\u00e9"}};
    const std::vector<Words> ways{{"train", "val"}, {"train", "test"}, {"Training", "dev", "Testing"}};
    const Words& classes = all[random.below(4)];
    for (const std::string& split : layout == folders || layout == table ? Words{"train"} : ways[random.below(3)]) {
      for (size_t i = 0; i < 2 * classes.size(); ++i)
        add({detail::text("p", 100 + pictures.size()), classes[i % classes.size()], split});
    }
  }

  void add(Picture picture) {
    const auto& [name, label, split, path] = picture;
    const Words places{label, split + "/" + label, label + "/" + split, "images", "images", split};
    picture.path = places[layout] + "/" + name + ".png";
    pictures.push_back(picture);
    if (layout < table) return;
    std::string& text = tables[layout == table_in_each_split ? split + "/metadata.csv" : "labels.csv"];
    const bool splits = layout == table_with_splits;
    if (text.empty()) text = splits ? "file,label,split\n" : "file,label\n";
    text += name + ".png," + label + (splits ? "," + split : "") + "\n";
  }

  /// As `Download::reading` writes it.
  std::string meaning() const {
    std::string all, last = pictures[0].split;
    for (const Picture& picture : pictures) {
      const char* gap = picture.split == last ? " " : picture.split.find("est") != std::string::npos ? " || " : " | ";
      all += (all.empty() ? "" : gap) + picture.name + "=" + picture.label;
      last = picture.split;
    }
    return all;
  }

  void replace_in_tables(const std::string& from, const std::string& to) {
    for (auto& [path, text] : tables) {
      for (size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size())
        text.replace(at, from.size(), to);
    }
  }

  /// Writes the files, with one accident that changes nothing of the meaning.
  void write(const Download& download, int64_t accident, Random& random) {
    Picture& one = pictures[random.below(std::ssize(pictures))];
    const std::string beside = one.path.substr(0, one.path.rfind('/') + 1);
    std::string root;
    const std::vector<std::function<void()>> accidents{
        [&] { root = "archive/data/"; },
        [&] { download.write(beside + ".DS_Store", "x"), download.write("README.txt", "Pictures, by class.\n"); },
        [&] { add_pictures(download, "__MACOSX/x/._a.png preview.png"); },
        [&] { download.write("predictions.csv", "file,label,probability\n" + one.path + ",wrong,0.9\n"); },
        [&] {
          download.write("notes.xlsx", zip({{"[Content_Types].xml", "<x/>"}}));
        },
        [&] { download.write("runs/1/.lock", ""), download.write("runs/1/metrics.jsonl", "{\"step\":1}\n"); },
        [&] { one.path.resize(one.path.size() - 4), replace_in_tables(one.name + ".png", one.name); },
        [&] { one.path = beside + "more/" + one.name + ".png"; },
        [&] {
          for (Picture& picture : pictures) picture.path = detail::text("fold_", random.below(2), "/", picture.path);
        },
        [&] {
          for (Picture& picture : pictures)
            picture.path.insert(picture.path.rfind('/'), detail::text("/batch", random.below(2)));
        },
        [&] { replace_in_tables(",", " ; "), replace_in_tables("\n", "\r\n\r\n"); },
        [&] { replace_in_tables("file,", "My labels\n\nfile,"); },
        [&] { replace_in_tables("\u00e9", "e\u0301"); },
        [&] { replace_in_tables("\n", ",x\n"); },
        [&] { replace_in_tables(".png", ""); },
        [&] { replace_in_tables("file,label", "image_id,Class"); }};
    accidents[accident % accidents.size()]();
    const std::string png = encode(picture(2, 2, 3, [](auto...) { return 9; }), "png");
    for (const Picture& picture : pictures) download.write(root + picture.path, png);
    for (const auto& [path, text] : tables) download.write(root + path, text);
  }

  static std::string zip(const std::vector<std::pair<std::string, std::string>>& entries) {
    return pickle::zip(entries);
  }
};

}  // namespace

TEST_CASE("every layout, with any one accident, gives its meaning or stops") {
  Random random(1);
  int stops = 0;
  constexpr int rounds = 800;
  for (int round = 0; round < rounds; ++round) {
    MadeUp data(random);
    const Download download;
    data.write(download, round, random);
    INFO("layout ", data.layout, ", accident ", round % 16, ", with ", data.pictures.back().path);
    std::string found;
    const std::string error = error_of([&] { found = download.reading(); });
    if (error == "no error") CHECK(found == data.meaning());
    if (error != "no error") CHECK_CONTAINS(error, download.path());
    stops += error != "no error" ? 1 : 0;
  }
  CHECK(stops < rounds / 6);
}

TEST_CASE("folds and batches are no classes, and splits are splits wherever they lie") {
  CHECK(Download("fold_0/cat/a.png fold_0/dog/b.png fold_1/cat/c.png").reading() == "a=cat b=dog c=cat");
  CHECK(Download("batch1/cat/a.png batch2/dog/b.png").reading() == "a=cat b=dog");
  CHECK(Download("cat/train/a.png cat/test/b.png dog/train/c.png dog/test/d.png").reading() ==
        "a=cat c=dog || b=cat d=dog");
  CHECK_ERROR(Download("day/cat/a.png day/dog/b.png night/cat/c.png night/dog/d.png").reading(), "`class_depth`");

  const Folder shards;
  for (const char* name : {"train-0", "valley-0", "dev-0"})
    shards.write(std::string(name) + ".tfrecord",
                 record_of(example_of(encode(picture(2, 2, 3, [](auto...) { return 9; }), "png"), 1)));
  CHECK((data::open_images(shards.path())->size() == 2 &&
         data::open_images(shards.path(), Split::validation)->size() == 1));
}

TEST_CASE("what is no data set for a classifier stops the reading, and is named") {
  CHECK_ERROR(Download("images/a.png masks/a.png").reading(), "segmentation");
  for (const auto& [name, content] :
       std::map<std::string, std::string>{{"labels.xlsx", "PK"},
                                          {"labels.json", R"({"a.png": "x"})"},
                                          {"labels.csv", "id,kind\n71,x\n72,y\n73,y\n74,x\n"}}) {
    const Download download("first/a.png second/b.png");
    download.write(name, content);
    CHECK_ERROR(download.reading(), name);
    CHECK(download.reading({.label_files = {"none"}}) == "a=first b=second");
  }
  const Download hub;
  hub.write("data/train-00000-of-00001.parquet", "PAR1");
  CHECK_ERROR(hub.reading(), "Parquet");
}

TEST_CASE("a table labels its own folder, and a path in it matches as a path") {
  const Download download("train/a.png train/b.png test/a.png test/b.png");
  download.write("train/metadata.csv", "file_name,label\na.png,cat\nb.png,dog\n");
  download.write("test/metadata.csv", "file_name,label\na.png,dog\nb.png,cat\n");
  CHECK(download.reading() == "a=cat b=dog || a=dog b=cat");

  const Download paths("train/a.png train/b.png");
  paths.write("labels.csv", "file,label\ntrain/a.png,cat\ntrain/b.png,dog\ntest/a.png,dog\n");
  CHECK(paths.reading() == "a=cat b=dog");
}

TEST_CASE("a label's cell means what its writer meant") {
  CHECK(with_labels({"10", "\"10,000\"", "10.0"}) == "a=10 b=10,000 c=10");
  CHECK(with_labels({"['cat']", "['dog']"}) == "a=cat b=dog");
  CHECK(with_labels({"Frog", "frog", "toad"}) == "a=Frog b=Frog c=toad");
  CHECK(Download("Frog/a.png frog/b.png toad/c.png").reading() == "a=Frog b=Frog c=toad");
  CHECK(with_labels({"cat", "NA", "NaN", "n/a", "#DIV/0!", "", "dog"}) == "a=cat g=dog");
  CHECK_ERROR(with_labels({"EU", "NA", "AS"}), "'NA' could be a class");
  CHECK_ERROR(with_labels({"rust", "rust scab", "scab rust"}), "several labels");
  CHECK_ERROR(with_labels({"23", "58", "31", "44", "19", "67"}, "age"), "measurements");
  CHECK_ERROR(with_labels({",north", ",south"}, "label,site"), "labels");
  CHECK_ERROR(with_labels({"cat,train", "dog,tarin", "dog,test"}, "label,split"), "line 3 has 'tarin'");
}

TEST_CASE("rows find their pictures as exports and Macs name them, or the reading stops") {
  const Download download("cafe\u0301.png b.png");
  for (const char* prefix : {"", "/data/upload/1/8f3a2c1e-"}) {
    download.write("export.csv", detail::text("image,choice\n", prefix, "caf\u00e9.png,cat\n", prefix, "b.png,dog\n"));
    CHECK(download.reading() == "b=dog cafe\u0301=cat");
  }
  download.write("export.csv", "image,label\nb.png,dog\nx.png,cat\ny.png,dog\nz.png,cat\n");
  CHECK_ERROR(download.reading(), "line 3 (x.png)");
}

TEST_CASE("predictions are never labels unless they are named") {
  const Download download("images/a.png images/b.png");
  const std::string path =
      download.write("out.csv", "file,label,probability\nimages/a.png,cat,0.9\nimages/b.png,dog,0.8\n");
  CHECK(download.reading() == "a=images b=images");
  CHECK(download.reading({.label_files = {path}}) == "a=cat b=dog");
}

TEST_CASE("pictures without an ending are read") { CHECK(Download("cat/a dog/b").reading() == "a=cat b=dog"); }

TEST_CASE("records that count from 1 and lack the last class are matched by no guess") {
  const Folder folder;
  const std::string png = encode(picture(2, 2, 3, [](auto...) { return 9; }), "png");
  const auto images = data::open_images(
      folder.write("validation-00000-of-00001", record_of(example_of(png, 1)) + record_of(example_of(png, 2))));
  CHECK_ERROR(images->use_classes({"a", "b", "c"}, std::nullopt), "`first_label`");
  images->use_classes({"a", "b", "c"}, 1);
  CHECK(images->label(0) == 0);
}
