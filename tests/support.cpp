#ifdef SPOOL_WITHOUT_MAIN
#define DOCTEST_CONFIG_IMPLEMENT
#else
#define DOCTEST_CONFIG_IMPLEMENT_WITH_MAIN
#endif
#include <spool/tests/support.hpp>

#include <zlib.h>

#include <cmath>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <spool/core/io/safetensors.hpp>
#include <spool/core/math.hpp>

#define STB_IMAGE_WRITE_STATIC
#define STB_IMAGE_WRITE_IMPLEMENTATION
#include <stb_image_write.h>
#include <spool/core/digest.hpp>
#include <sstream>

namespace spool::test {

namespace fs = std::filesystem;

Folder::Folder() : path_(fs::temp_directory_path() / "spool-test-XXXXXX") {
  if (mkdtemp(path_.data()) == nullptr) throw std::runtime_error("cannot make " + path_);  // the fuzzer has no REQUIRE
}

Folder::~Folder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

std::string Folder::write(const std::string& name, const std::string& bytes) const {
  const fs::path file = *this / name;
  fs::create_directories(file.parent_path());
  std::ofstream(file, std::ios::binary) << bytes;
  return file;
}

std::string read_file(const std::string& path) {
  std::string bytes(fs::file_size(path), '\0');
  std::ifstream(path, std::ios::binary).read(bytes.data(), std::ssize(bytes));
  return bytes;
}

std::string gzip(const std::string& bytes) {
  const Folder folder;
  gzFile file = gzopen((folder / "packed").c_str(), "wb");
  gzwrite(file, bytes.data(), bytes.size());
  gzclose(file);
  return read_file(folder / "packed");
}

std::string idx_file(const Tensor& bytes) {
  std::string file{0, 0, 8, static_cast<char>(bytes.rank())};
  for (const int64_t size : bytes.shape()) {
    for (const int shift : {24, 16, 8, 0}) file += static_cast<char>(size >> shift);
  }
  return file.append(static_cast<const char*>(bytes.data<void>()), bytes.size());
}

Tensor picture(int64_t height, int64_t width, int64_t channels,
               const std::function<int64_t(int64_t, int64_t, int64_t)>& value) {
  std::vector<uint8_t> bytes(height * width * channels);
  for (int64_t i = 0; i < std::ssize(bytes); ++i)
    bytes[i] = value(i / channels / width, i / channels % width, i % channels);
  return Tensor::from<uint8_t>({height, width, channels}, bytes);
}

std::string encode(const Tensor& pixels, const std::string& format) {
  std::string file;
  const auto append = [](void* to, void* bytes, int size) {
    static_cast<std::string*>(to)->append(static_cast<char*>(bytes), size);
  };
  const auto size = [&](int axis) { return static_cast<int>(pixels.shape()[axis]); };
  if (format == "png") stbi_write_png_to_func(append, &file, size(1), size(0), size(2), pixels.data<void>(), 0);
  if (format == "jpeg") stbi_write_jpg_to_func(append, &file, size(1), size(0), size(2), pixels.data<void>(), 98);
  if (format == "bmp") stbi_write_bmp_to_func(append, &file, size(1), size(0), size(2), pixels.data<void>());
  return file;
}

void add_pictures(const Folder& folder, const std::string& paths) {
  std::istringstream stream(paths);
  for (std::string name; stream >> name;) {
    Random random(Digest().add(name).value());
    folder.write(name, encode(picture(8, 8, 3, [&](auto...) { return random.below(256); }), "png"));
  }
}

std::string mutate(std::string bytes, Random& random) {
  for (int64_t count = 1 + random.below(3); count > 0; --count) {
    bytes[random.below(std::ssize(bytes))] =
        static_cast<char>(random.below(2) == 0 ? random.below(256) : '0' + random.below(10));
  }
  if (random.below(4) == 0) bytes.resize(random.below(std::ssize(bytes)));
  return bytes;
}

bool same_bits(const Tensor& a, const Tensor& b) {
  return a.shape() == b.shape() && a.dtype() == b.dtype() &&
         std::memcmp(a.data<void>(), b.data<void>(), a.bytes()) == 0;
}

bool same_bits(const NamedTensors& a, const NamedTensors& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(),
                    [](const auto& x, const auto& y) { return x.first == y.first && same_bits(x.second, y.second); });
}

double largest_difference(const Tensor& a, const Tensor& b) {
  if (a.shape() != b.shape()) return INFINITY;
  const std::vector<double> x = a.to_vector<double>(), y = b.to_vector<double>();
  double largest = 0;
  for (size_t i = 0; i < x.size(); ++i)
    largest = std::isnan(x[i] - y[i]) ? INFINITY : std::max(largest, std::abs(x[i] - y[i]));
  return largest;
}

double step_error(const std::string& start, const std::string& found, const std::string& expected) {
  const NamedTensors before = load_safetensors(start).tensors, ours = load_safetensors(found).tensors;
  double worst = 0;
  for (const auto& [name, exact] : load_safetensors(expected).tensors) {
    if (name.find("running_") != std::string::npos || exact.dtype() != DType::float32) continue;
    const double error =
        std::sqrt(sum(square(ours.at(name) - exact)).item() / (sum(square(exact - before.at(name))).item() + 1e-30));
    worst = std::isnan(error) ? INFINITY : std::max(worst, error);
  }
  return worst;
}

std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

void check_contains(const std::string& text, const std::string& part, const char* file, int line) {
  if (text.find(part) == std::string::npos) ADD_FAIL_CHECK_AT(file, line, "expected '", part, "' in '", text, "'");
}

}  // namespace spool::test
