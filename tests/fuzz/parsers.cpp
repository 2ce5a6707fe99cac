#include <spool/tests/fuzz/parsers.hpp>

#include <spool/core/io/remote/aws_account.hpp>
#include <spool/core/io/remote/s3_text.hpp>
#include <spool/core/io/safetensors.hpp>
#include <spool/data/formats/tfrecord.hpp>
#include <spool/data/images.hpp>
#include <spool/data/images/decode.hpp>
#include <spool/data/text.hpp>
#include <spool/data/vocabulary.hpp>
#include <spool/inference/onnx.hpp>
#include <spool/inference/onnx/graph.hpp>
#include <spool/spool.hpp>
#include <spool/tests/data/pickles.hpp>
#include <spool/tests/support.hpp>

namespace spool::test {

std::optional<int64_t> MemoryFiles::size(const std::string& path) {
  if (content.contains(path)) return std::ssize(content.at(path));
  return list(path).empty() ? std::nullopt : std::optional(folder);
}

std::vector<FileSystem::Entry> MemoryFiles::list(const std::string& path) {
  const std::string prefix = join_path(path, "");
  std::vector<Entry> entries;
  for (const auto& [file, bytes] : content) {
    if (!file.starts_with(prefix)) continue;
    const size_t slash = file.find('/', prefix.size());
    const std::string name = file.substr(prefix.size(), slash - prefix.size());
    if (entries.empty() || entries.back().name != name) entries.push_back({name, slash != std::string::npos});
  }
  return entries;
}

std::string MemoryFiles::read(const std::string& path, int64_t offset, int64_t most) {
  std::string bytes = content.at(path).substr(std::min<size_t>(offset, content.at(path).size()), most);
  bytes_read += std::ssize(bytes);
  return bytes;
}

void MemoryFiles::write(const std::string& path, const std::vector<std::string_view>& pieces) {
  std::string& file = content[path] = "";
  for (const std::string_view piece : pieces) file += piece;
}

namespace {

MemoryFiles& fuzz_files() {
  static const auto files = std::make_shared<MemoryFiles>();
  static const bool added = (add_file_system("fuzz", files), true);
  static_cast<void>(added);
  return *files;
}

std::string only_file(const std::string& name, const std::string& bytes) {
  fuzz_files().content = {{"fuzz://" + name, bytes}};
  return "fuzz://" + name;
}

/// IDX and CIFAR.
void parse_arrays(const std::string& bytes) {
  const bool cifar = bytes.size() > 3000;
  const std::string path = only_file(cifar ? "data_batch_1.bin" : "images-idx3-ubyte", bytes);
  fuzz_files().content["fuzz://labels-idx1-ubyte"] = idx_file(Tensor::from<uint8_t>({2}, {0, 1}));
  const auto images = data::open_images(path);
  Random random;
  images->sample(images->size() - 1, random);
}

/// As a file, and as the data of a sound record, which a fuzzer could not make by itself.
void parse_records(const std::string& bytes) {
  const bool framed = bytes.starts_with('\x0a');
  data::open_images(only_file("a.tfrecord", framed ? record_of(bytes) : bytes));
}

/// What we read before the decoders do.
void parse_image_header(const std::string& bytes) {
  const data::Header header = data::inspect(bytes);
  if (header.orientation < 1 || header.orientation > 8) std::abort();
  detail::require(header.problem.empty(), "image", header.problem);
}

/// A PyTorch file or a batch of CIFAR's. What has no file's beginning is the pickle within a sound file.
void parse_pickle(const std::string& bytes) {
  if (bytes.starts_with("\x80\x02}")) {
    data::open_images(only_file("data_batch_1", bytes));
    return;
  }
  const bool whole = bytes.starts_with("PK") || bytes.starts_with('\x80');
  ModelFile(only_file("w.pth", whole ? bytes : pickle::legacy_file(bytes, {0, 1, 2, 3, 4, 5})));
}

/// The first byte chooses what the table is read as: sentence pairs, names of classes, or labels.
void parse_table(const std::string& bytes) {
  const std::string path = only_file("d/train.csv", bytes.substr(bytes.empty() ? 0 : 1));
  if (bytes.starts_with('p')) {
    data::read_pair_table(path);
  } else if (bytes.starts_with('n')) {
    data::read_class_names(path);
  } else {
    for (const char* name : {"train/a.png", "train/b.png", "train/x/1.jpg", "val/c.png"})
      fuzz_files().content[std::string("fuzz://d/") + name] = "picture";
    const data::ImageLayout layout("fuzz://d", {.label_files = {path}});
    layout.open(data::Split::training);
  }
}

/// As the program reads it, and then as the graph within a weights file.
void parse_onnx(const std::string& bytes) {
  const std::string path = only_file("net.onnx", bytes);
  const DeviceScope shapes_only(Device::meta());
  load_onnx(path);
  onnx_model(ModelFile(path));
}

/// Small classifiers that have most kinds of operator between them.
std::vector<std::string> onnx_samples() {
  struct Mixed : nn::Layer {
    nn::ConvNorm& first = add<nn::ConvNorm>("first", 3, 2);
    nn::LayerNorm norm{*this, "norm", 4};
    nn::Dense head{*this, "head", 4, 2};
    Variable operator()(const Variable& x) override {
      const Variable y = resize(max_pool(first(x)), {3, 3});
      const Variable z = norm(concatenate({silu(y), pad(slice(y, 1, 1, 3), 1, 0, 1)}, -1));
      return head(mean(attention(z, z, average_pool(z, {3, 1, 1})), {1, 2}));
    }
  } mixed;
  export_onnx(only_file("a.onnx", ""), mixed, Tensor::zeros({1, 4, 4, 3}));
  const std::string free = fuzz_files().content.at("fuzz://a.onnx");
  onnx::Graph fixed = onnx::read_graph(detail::InputFile("fuzz://a.onnx"));
  fixed.inputs[0].sizes[0] = 1;

  using onnx::Attribute;
  onnx::Graph old{.opset = 9, .inputs = {{"x", onnx::float32, {-1, 4, 4}}}, .outputs = {{"y"}}};
  old.initializers = {{"scales", {Tensor::from<float>({4}, {1, 1, 1.5F, 2})}},
                      {"axis", {Tensor::from<int64_t>({}, {2})}},
                      {"repeats", {Tensor::from<int64_t>({4}, {1, 2, 1, 1})}},
                      {"picks", {Tensor::from<int64_t>({2}, {1, 0})}},
                      {"weight", {Tensor::full({2, 2}, 0.5F)}}};
  old.nodes = {
      {"Unsqueeze", {"x"}, {"a"}, {{"axes", Attribute::of(onnx::Integers{1})}}},
      {"Upsample", {"a", "scales"}, {"b"}, {{"mode", Attribute::of("linear")}}},
      {"Pad",
       {"b"},
       {"c"},
       {{"mode", Attribute::of("reflect")}, {"pads", Attribute::of(onnx::Integers{0, 0, 1, 0, 0, 0, 0, 1})}}},
      {"Tile", {"c", "repeats"}, {"d"}},
      {"LRN", {"d"}, {"e"}, {{"size", Attribute::of(3)}}},
      {"CumSum", {"e", "axis"}, {"f"}},
      {"Attention", {"f", "f", "e"}, {"g"}},
      {"MaxPool",
       {"g"},
       {"h"},
       {{"kernel_shape", Attribute::of(onnx::Integers{2, 2})}, {"pads", Attribute::of(onnx::Integers{0, 0, 1, 1})}}},
      {"Gather", {"h", "picks"}, {"i"}, {{"axis", Attribute::of(1)}}},
      {"ReduceProd", {"i"}, {"j"}, {{"axes", Attribute::of(onnx::Integers{2, 3})}, {"keepdims", Attribute::of(0)}}},
      {"Gemm", {"j", "weight"}, {"k"}},
      {"Softmax", {"k"}, {"y"}}};
  return {free, onnx::write_graph(fixed), onnx::write_graph(old)};
}

void parse_s3(const std::string& bytes) {
  detail::parse_aws_file(bytes);
  without_secrets(bytes);
  detail::parse_listing("s3://b/a", bytes, "a/");
}

void parse_text(const std::string& bytes) {
  const data::SentencePairs pairs = data::read_pair_table(only_file("pairs", bytes)).pairs;
  const data::Vocabulary vocabulary(pairs.sources, {});
  vocabulary.decode(data::Vocabulary::load(vocabulary.save()).encode(pairs.targets[0]));
}

}  // namespace

std::vector<Parser> parsers() {
  const Tensor pixels = picture(2, 3, 3, [](int64_t y, int64_t x, int64_t c) { return 40 * y + x + c; });
  const std::string example = example_of("image", 3),
                    records = record_of(example) + record_of(example_of("other", 700, "image", "label", false));
  const std::string tiff{'M', 'M', 0, 42, 0, 0, 0, 8, 0, 1, 1, 0x12, 0, 3, 0, 0, 0, 1, 0, 6, 0, 0, 0, 0, 0, 0};
  const std::string jpeg = std::string(
                               "\xff\xd8\xff\xe1\0\x22"
                               "Exif\0\0",
                               12) +
                           tiff + std::string("\xff\xda\0\2..\xff\xd9", 8);
  const std::string png = encode(pixels, "png").insert(33, png_chunk("eXIf", tiff));
  const std::string listing =
      "<ListBucketResult><IsTruncated>true</IsTruncated><NextContinuationToken>t</"
      "NextContinuationToken><Contents><Key>a/x &amp;&#x2b;&#39;</Key>"
      "</Contents><CommonPrefixes><Prefix>a/b/</Prefix></CommonPrefixes></ListBucketResult>\n[default]\nkey = "
      "https://u:p@h/a?b\n";
  save_safetensors(only_file("w", ""), {{{"a", pixels}, {"b", Tensor::full({2}, 1)}}, {{"key", "value"}}});
  const std::string weights = fuzz_files().content.at("fuzz://w");
  const std::string state = pickle::dictionary(
      {pickle::text("model"), pickle::dictionary({pickle::text("w"), pickle::tensor(6, 1, {2, 2}, {1, 2})})});
  std::vector<std::string> pickles{state, pickle::legacy_file(state, {0, 1, 2, 3, 4, 5}), pickle::cifar_batch({3})};
  std::vector<std::string> tables{"pTitle;\nid;en;de\n1;Hello.;Hallo.\n2;Yes!;Ja!\n",
                                  "p" + gzip("Hello.\tHallo.\n"),
                                  R"(p{"id": 1, "translation": {"en": "Hi.", "de": "Tag."}})",
                                  "nlabel\n0:background\n1:cat\n2:'dog'\n",
                                  "lid,label,split\na,cat,train\nb,dog,train\nc,cat,val\n",
                                  "lfile,cat,dog\na.png,1,0\nx\\1.jpg,0,1\n",
                                  "la.png n01 1 2\nb.png n02 3 4\n"};
  pickles.push_back(pickle::zipped_file(state, {0, 1, 2, 3, 4, 5}));
  tables.emplace_back("p\"Hi,\n\"\"you\"\".\",Hallo.\nYes.,\"Ja.\"\n");
  return {{"records", {example, records, gzip(records)}, parse_records},
          {"arrays", {idx_file(pixels), gzip(idx_file(pixels)), std::string(3073, '\1')}, parse_arrays},
          {"image_headers", {jpeg, png}, parse_image_header},
          {"pickles", pickles, parse_pickle},
          {"tables", tables, parse_table},
          {"onnx", onnx_samples(), parse_onnx},
          {"s3", {listing}, parse_s3},
          {"safetensors", {weights}, [](const std::string& bytes) { load_safetensors(only_file("w", bytes)); }},
          {"text",
           {"English\tKorean\r\n\"Hi, \"\"you\"\"!\"\t안녕.\tx\nIt's Ü\t둘\n", std::string("\xff\xfe"
                                                                                           "a\0\t\0b\0",
                                                                                           8)},
           parse_text}};
}

}  // namespace spool::test
