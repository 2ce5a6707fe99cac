// The sizes of a tensor's axes.
#pragma once

// That compiler turns the constant {1, 1, 0, 0} into {1, 1, 1, 1}, which changes a convolution's stride or padding.
// The check is here because every header with such options includes this one.
#if __GNUC__ == 12 && __GNUC_MINOR__ < 3 && defined(__AVX512F__) &&                                   \
    (__tune_skylake_avx512__ || __tune_cascadelake__ || __tune_cooperlake__ || __tune_cannonlake__ || \
     __tune_icelake_client__ || __tune_icelake_server__ || __tune_tigerlake__ || __tune_rocketlake__)
#error \
    "GCC 12.2 compiles spool's options wrongly when it tunes for this processor. Add -mtune=generic, or use another GCC."
#endif

#include <array>
#include <cstdint>
#include <initializer_list>
#include <spool/core/error.hpp>

namespace spool {

/// Up to eight sizes, outermost first. A negative axis counts from the end. No axes means a scalar.
class Shape {
 public:
  static constexpr int max_rank = 8;

  Shape() = default;
  Shape(std::initializer_list<int64_t> sizes) {
    for (const int64_t size : sizes) push_back(size);
  }

  int rank() const { return rank_; }
  int64_t operator[](int axis) const { return sizes_[position(axis)]; }
  int64_t& operator[](int axis) { return sizes_[position(axis)]; }
  const int64_t* begin() const { return sizes_.data(); }
  const int64_t* end() const { return sizes_.data() + rank_; }
  bool operator==(const Shape&) const = default;

  void push_back(int64_t size) {
    detail::require(rank_ < max_rank, "shape", "a tensor has at most ", max_rank, " axes.");
    sizes_[rank_++] = size;
  }

  /// The product of the sizes.
  int64_t elements() const {
    int64_t product = 1;
    for (const int64_t size : *this) product *= size;
    return product;
  }

  /// The axes from `first` up to, but without, `last`.
  Shape part(int first, int last) const {
    Shape result;
    for (int axis = first; axis < last; ++axis) result.push_back((*this)[axis]);
    return result;
  }

  /// `axis` counted from the front; an error if there is no such axis.
  int position(int axis) const {
    detail::require(-rank_ <= axis && axis < rank_, "shape", *this, " has no axis ", axis, ".");
    return axis < 0 ? axis + rank_ : axis;
  }

  friend std::string to_string(const Shape& shape) {
    std::string inside;
    for (const int64_t size : shape) inside += (inside.empty() ? "" : ", ") + std::to_string(size);
    return "(" + inside + ")";
  }

 private:
  std::array<int64_t, max_rank> sizes_{};
  int rank_ = 0;
};

/// A height and a width; one number stands for both.
struct Extent {
  int64_t height, width;

  constexpr Extent(int64_t both) : height(both), width(both) {}
  constexpr Extent(int64_t rows, int64_t columns) : height(rows), width(columns) {}
  friend std::string to_string(const Extent& extent) { return detail::text(extent.height, "x", extent.width); }
};

}  // namespace spool
