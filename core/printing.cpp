// Tensors as text.
#include <fmt/format.h>

#include <cmath>
#include <ostream>
#include <spool/core/math.hpp>

namespace spool {
namespace {

constexpr int64_t shown_whole = 1000, edge = 3;

/// The numbers in one notation and one width.
std::vector<std::string> cells_of(const Tensor& x) {
  std::vector<std::string> cells;
  if (x.dtype() >= DType::int32) {
    for (const int64_t value : x.to_vector<int64_t>()) cells.push_back(std::to_string(value));
  } else {
    const std::vector<double> values = x.to_vector<double>();
    double largest = 0;
    bool whole = true;
    for (const double value : values) {
      if (!std::isfinite(value)) continue;
      largest = std::max(largest, std::abs(value));
      whole = whole && value == std::floor(value);
    }
    const bool scientific = largest >= 1e8 || (largest > 0 && largest < 1e-2);
    for (const double value : values) {
      cells.push_back(std::isnan(value) ? "nan"
                      : scientific      ? fmt::format("{:.4e}", value)
                                        : fmt::format("{:.{}f}", value, whole ? 0 : 4));
    }
  }
  size_t width = 0;
  for (const std::string& cell : cells) width = std::max(width, cell.size());
  for (std::string& cell : cells) cell.insert(0, width - cell.size(), ' ');
  return cells;
}

/// Appends the cells from `next` on as the axes from `axis` on. `whole` is the shape before the middles were cut out.
void nest(const Shape& shown, const Shape& whole, int axis, const std::string*& next, std::string& text) {
  if (axis == shown.rank()) return static_cast<void>(text += *next++);
  const int below = shown.rank() - axis - 1;
  const std::string new_line = "," + std::string(std::clamp(below, 1, 2), '\n') + std::string(axis + 1, ' ');
  text += '[';
  for (int64_t i = 0; i < shown[axis]; ++i) {
    const std::string gap = below > 0 || text.size() - (text.rfind('\n') + 1) + next->size() > 100 ? new_line : ", ";
    if (i > 0) text += gap;
    if (i == edge && shown[axis] < whole[axis]) text.append("...").append(gap);
    nest(shown, whole, axis + 1, next, text);
  }
  text += ']';
}

}  // namespace

std::string to_string(const Tensor& tensor) {
  if (!tensor.defined()) return "undefined";
  std::string kind = detail::text(tensor.dtype(), " ", tensor.shape());
  if (tensor.device() != Device::cpu()) kind += detail::text(" on ", tensor.device());
  if (tensor.device() == Device::meta()) return kind;
  if (tensor.size() == 0) return "[] " + kind;

  Tensor shown = tensor;
  for (int axis = 0; tensor.size() > shown_whole && axis < tensor.rank(); ++axis) {
    const int64_t size = tensor.shape()[axis];
    if (size > 2 * edge) shown = concatenate({slice(shown, axis, 0, edge), slice(shown, axis, -edge, size)}, axis);
  }
  const std::vector<std::string> cells = cells_of(shown);
  const std::string* next = cells.data();
  std::string text;
  nest(shown.shape(), tensor.shape(), 0, next, text);
  return text + " " + kind;
}

std::ostream& operator<<(std::ostream& stream, const Tensor& tensor) { return stream << to_string(tensor); }
std::ostream& operator<<(std::ostream& stream, const Shape& shape) { return stream << to_string(shape); }
std::ostream& operator<<(std::ostream& stream, DType dtype) { return stream << to_string(dtype); }
std::ostream& operator<<(std::ostream& stream, Device device) { return stream << to_string(device); }

}  // namespace spool
