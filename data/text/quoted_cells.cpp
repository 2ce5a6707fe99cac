// Rows with quoted cells, through libcsv.
#include <spool/data/text/table.hpp>

#ifdef SPOOL_HAS_CSV
#include <csv.h>

#include <algorithm>
#include <memory>

namespace spool::data {

const bool QuotedRow::available = true;

std::optional<QuotedRow> read_quoted_row(std::span<const std::string> lines, char separator) {
  constexpr size_t most_lines = 1000;
  struct Reading {
    QuotedRow row = {};
    bool ended = false;
  } reading;
  const auto take_cell = [](void* bytes, size_t size, void* to) {
    static_cast<Reading*>(to)->row.cells.emplace_back(std::string_view(static_cast<const char*>(bytes), size));
  };
  const auto end_row = [](int /*letter*/, void* to) { static_cast<Reading*>(to)->ended = true; };

  csv_parser parser{};
  csv_init(&parser, CSV_STRICT);
  const std::unique_ptr<csv_parser, void (*)(csv_parser*)> release(&parser, csv_free);
  csv_set_delim(&parser, separator);
  csv_set_space_func(&parser, [](unsigned char letter) { return static_cast<int>(letter == ' '); });
  csv_set_term_func(&parser, [](unsigned char letter) { return static_cast<int>(letter == '\n'); });
  for (const std::string& line : lines.first(std::min(lines.size(), most_lines))) {
    // Its buffer grows by a fixed step, which would take the square of a long cell's length.
    csv_set_blk_size(&parser, std::max(line.size() + 2, csv_get_buffer_size(&parser)));
    for (const std::string_view piece : {std::string_view(line), std::string_view("\n")}) {
      if (csv_parse(&parser, piece.data(), piece.size(), take_cell, end_row, &reading) == piece.size()) continue;
      if (csv_error(&parser) != CSV_EPARSE) throw std::bad_alloc();
      return std::nullopt;
    }
    ++reading.row.lines;
    if (reading.ended) return std::move(reading.row);
  }
  return std::nullopt;
}

#else

namespace spool::data {

const bool QuotedRow::available = false;

std::optional<QuotedRow> read_quoted_row(std::span<const std::string> /*lines*/, char /*separator*/) {
  return std::nullopt;
}

#endif

}  // namespace spool::data
