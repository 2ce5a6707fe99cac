#include <spool/core/io/zip.hpp>

#include <zip.h>

namespace spool::detail {

struct ZipFile::State {
  const InputFile& file;
  int64_t position = 0;
  std::exception_ptr failure = {};  // of the file system, which must not be thrown through libzip
  zip_error_t error = {};
  std::unique_ptr<zip_t, void (*)(zip_t*)> archive{nullptr, zip_discard};

  void insist(bool holds, const std::string& cause) const {
    if (failure) std::rethrow_exception(failure);
    require(holds, file.path(), "the zip archive is damaged or cut off (", printable(cause),
            "). Copy or download it again.");
  }

  std::optional<zip_stat_t> status(const std::string& name) const {
    zip_stat_t found;
    return zip_stat(archive.get(), name.c_str(), 0, &found) == 0 ? std::optional(found) : std::nullopt;
  }

  int64_t read(void* to, uint64_t most) {
    const auto count = static_cast<int64_t>(std::min<uint64_t>(most, file.size() - position));
    try {
      file.read(position, to, count);
    } catch (...) {
      failure = std::current_exception();
      return -1;
    }
    position += count;
    return count;
  }

  /// libzip's source of bytes.
  static zip_int64_t serve(void* self, void* data, zip_uint64_t size, zip_source_cmd_t command) {
    State& state = *static_cast<State*>(self);
    switch (command) {
      case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_SEEKABLE;
      case ZIP_SOURCE_OPEN: return state.position = 0;
      case ZIP_SOURCE_READ: return state.read(data, size);
      case ZIP_SOURCE_TELL: return state.position;
      case ZIP_SOURCE_SEEK: {
        const int64_t to = zip_source_seek_compute_offset(state.position, state.file.size(), data, size, &state.error);
        if (to >= 0) state.position = to;
        return to >= 0 ? 0 : -1;
      }
      case ZIP_SOURCE_STAT:
        static_cast<zip_stat_t*>(data)->size = state.file.size();
        static_cast<zip_stat_t*>(data)->valid |= ZIP_STAT_SIZE;
        return sizeof(zip_stat_t);
      case ZIP_SOURCE_ERROR: return zip_error_to_data(&state.error, data, size);
      default: return 0;
    }
  }
};

ZipFile::ZipFile(const InputFile& file) : state_(new State{file}) {
  zip_error_t error;
  zip_error_init(&error);
  zip_source_t* source = zip_source_function_create(State::serve, state_.get(), &error);
  if (source == nullptr) throw std::bad_alloc();
  state_->archive.reset(zip_open_from_source(source, ZIP_RDONLY, &error));
  if (state_->archive == nullptr) zip_source_free(source);
  const std::string cause = zip_error_strerror(&error);
  zip_error_fini(&error);
  state_->insist(state_->archive != nullptr, cause);
}

std::vector<std::string> ZipFile::names() const {
  std::vector<std::string> all(zip_get_num_entries(state_->archive.get(), 0));
  for (size_t i = 0; i < all.size(); ++i) {
    if (const char* name = zip_get_name(state_->archive.get(), i, ZIP_FL_ENC_RAW)) all[i] = name;
  }
  return all;
}

std::optional<int64_t> ZipFile::size(const std::string& name) const {
  const auto status = state_->status(name);
  return status ? std::optional<int64_t>(std::min<uint64_t>(status->size, INT64_MAX)) : std::nullopt;
}

void ZipFile::read(const std::string& name, void* to, int64_t bytes) const {
  const auto status = state_->status(name);
  state_->insist(status && status->size == static_cast<uint64_t>(bytes), name + " is missing, or of another size");
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> entry(
      zip_fopen_index(state_->archive.get(), status->index, 0), zip_fclose);
  state_->insist(entry != nullptr, zip_strerror(state_->archive.get()));
  // libzip tests the checksum on reading beyond the end. PyTorch can be told to write 0 in its place.
  char beyond = 0;
  const bool whole =
      zip_fread(entry.get(), to, bytes) == bytes && (status->crc == 0 || zip_fread(entry.get(), &beyond, 1) == 0);
  state_->insist(whole, name + ": " + zip_file_strerror(entry.get()));
}

ZipFile::~ZipFile() = default;

}  // namespace spool::detail
