// The shape rules of the optimizers' steps and of loss scaling.
#include <spool/core/ops/operands.hpp>

namespace spool::detail {

using seam::Kernels;

Tensor unscale(Tensor gradient, const Tensor& scale, Tensor& finite) {
  if (!gradient.unique()) gradient = gradient.clone();
  launch("unscale", gradient, 0, &Kernels::unscale, gradient.size(), input<float>(scale), output<float>(gradient),
         output<float>(finite));
  return gradient;
}

void sgd_update(const SgdStep& step, const Tensor& gradient, Tensor& velocity, Tensor& weights) {
  Launch call("sgd", weights);
  const seam::Sgd rates{{&step.rate.base, step.rate.scale},
                        static_cast<float>(step.momentum),
                        static_cast<float>(step.weight_decay),
                        step.nesterov,
                        call.address(optional_input<float>(step.proceed))};
  call.run(0, &Kernels::sgd, rates, weights.size(), input<float>(gradient), updated<float>(velocity),
           updated<float>(weights));
}

void adam_update(const AdamStep& step, const Tensor& gradient, Tensor& mean, Tensor& square, Tensor& weights) {
  if (weights.size() == 0) return;
  const Device device = weights.device();
  step.count = step.count.defined() ? step.count.to(device) : Tensor::zeros({}, DType::int64, device);
  Launch call("adam", weights);
  const seam::Adam rates{.rate = {&step.rate.base, step.rate.scale},
                         .beta1 = step.beta1,
                         .beta2 = step.beta2,
                         .decoupled_decay = step.decoupled ? step.weight_decay : 0,
                         .epsilon = static_cast<float>(step.epsilon),
                         .weight_decay = static_cast<float>(step.decoupled ? 0 : step.weight_decay),
                         .proceed = call.address(optional_input<float>(step.proceed)),
                         .steps = call.address(updated<int64_t>(step.count))};
  call.run(0, &Kernels::adam, rates, weights.size(), input<float>(gradient), updated<float>(mean),
           updated<float>(square), updated<float>(weights));
}

}  // namespace spool::detail
