// Gradient clipping.
#pragma once

#include <spool/autograd/variable.hpp>

namespace spool::optim {

/// Scales all gradients by one factor, so that their joint L2 norm is at most `limit`. Returns the norm before, as a
/// scalar. PyTorch's clip_grad_norm_.
inline Tensor clip_norm(const Parameters& parameters, float limit) {
  detail::require(limit > 0, "clip_norm", "the limit must be positive, not ", limit, ".");
  Tensor total;
  for (const Parameter& parameter : parameters) {
    if (!parameter.gradient().defined()) continue;
    const Tensor part = sum(square(parameter.gradient()));
    total = total.defined() ? total + part : part;
  }
  if (!total.defined()) return Tensor::zeros({});
  Tensor norm = sqrt(total);
  const Tensor factor = clamp(limit / (norm + 1e-6F), 0, 1);
  for (const Parameter& parameter : parameters) {
    Tensor gradient = parameter.gradient();
    parameter.zero_grad();  // so that the product can reuse its memory
    if (gradient.defined()) parameter.set_gradient(std::move(gradient) * factor);
  }
  return norm;
}

}  // namespace spool::optim
