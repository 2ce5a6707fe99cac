// A classifier's preprocessing as nodes. It follows data/images/transform.cpp, down to the rounding to whole levels
// after each of the two passes of the resize.
#include <spool/core/math.hpp>
#include <spool/inference/onnx/exporter.hpp>

namespace spool::onnx {

std::string add_preprocessing(Exporter& e, const std::string& pictures, const data::Preprocessing& preprocessing) {
  e.layer = "preprocessing";
  const auto cast = [&](const std::string& x, int64_t type) {
    return e.add("Cast", {x}, {{"to", Attribute::of(type)}});
  };
  const auto per_channel = [&](const std::vector<float>& values, float factor) {
    return e.constant(Tensor::from({std::ssize(values), 1, 1}, values) * factor);
  };
  std::string x = e.add("Transpose", {cast(pictures, float32)}, {{"perm", Attribute::of(Integers{0, 3, 1, 2})}});
  if (preprocessing.channels() == 1)
    x = e.add("Round",
              {e.add("ReduceSum", {e.add("Mul", {x, per_channel({0.299F, 0.587F, 0.114F}, 1)}), e.list({1})})});

  // The least size that covers size / crop_fraction and keeps the proportions.
  const auto widen = [&](int64_t side) {
    return static_cast<int64_t>(static_cast<double>(side) / preprocessing.crop_fraction + 1e-6);
  };
  const Integers size{preprocessing.size.height, preprocessing.size.width}, cover{widen(size[0]), widen(size[1])};
  const std::string sides = e.add("Shape", {x}, {{"start", Attribute::of(2)}});
  const std::string by_other =
      e.add("Div", {e.add("Mul", {e.list({cover[1], cover[0]}), sides}), e.add("Gather", {sides, e.list({1, 0})})});
  const std::string scaled = preprocessing.squash ? e.list(cover) : e.add("Max", {e.list(cover), by_other});

  for (const int64_t axis : {3, 2}) {
    const std::string shape = e.add("Shape", {x});
    const std::string sizes =
        e.add("ScatterElements", {shape, e.list({axis}), e.add("Gather", {scaled, e.list({axis - 2})})});
    x = e.add("Resize", {x, "", "", sizes},
              {{"mode", Attribute::of(preprocessing.bicubic ? "cubic" : "linear")},
               {"cubic_coeff_a", Attribute::of(-0.5F)},
               {"antialias", Attribute::of(1)},
               {"exclude_outside", Attribute::of(1)}});
    x = e.add("Clip", {e.add("Round", {x}), e.scalar(0), e.scalar(255)});
  }
  const std::string margins = cast(e.add("Sub", {scaled, e.list(size)}), float32);
  const std::string starts =
      cast(e.add(preprocessing.floors_margin ? "Floor" : "Round", {e.add("Mul", {margins, e.scalar(0.5F)})}), int64);
  x = e.add("Slice", {x, starts, e.add("Add", {starts, e.list(size)}), e.list({2, 3})});
  return e.add("Div",
               {e.add("Sub", {x, per_channel(preprocessing.mean, 255)}), per_channel(preprocessing.deviation, 255)});
}

}  // namespace spool::onnx
