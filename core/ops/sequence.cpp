// The shape rules of embeddings and recurrences.
#include <spool/core/sequence_math.hpp>

#include <numeric>
#include <spool/core/backend/launch.hpp>

namespace spool::detail {

using seam::Kernels;

namespace {

seam::Recurrence describe(Launch& call, const Packing& packing, const Tensor& weight) {
  const int64_t hidden = weight.shape()[1];
  return {weight.shape()[0] == 4 * hidden,
          packing.order.size(),
          hidden,
          std::ssize(packing.running),
          packing.running.data(),
          call.address(input<float>(weight)),
          current_precision(),
          KernelAccess::kept_panels(weight)};
}

seam::Lookup describe(Launch& call, const Tensor& table, const Tensor& indices, Indices kind = Indices::any) {
  return {indices.size(), table.shape()[0], table.shape()[1], call.address(input<int64_t>(indices)),
          kind == Indices::distinct};
}

double flops_of(const Tensor& weight, const RecurrentRun& run) {
  return 2.0 * static_cast<double>(run.gates.shape()[0]) * static_cast<double>(weight.size());
}

}  // namespace

Tensor take_rows(const Tensor& table, const Tensor& indices) {
  require(table.rank() == 2, "embedding", "the table is ", table.shape(), ", but must be (rows, columns).");
  Shape shape = indices.shape();
  shape.push_back(table.shape()[1]);
  Tensor rows = Tensor::empty(shape, DType::float32, table.device());
  Launch call("take_rows", rows);
  const seam::Lookup lookup = describe(call, table, indices);
  const int64_t* index = lookup.indices;
  for (int64_t i = 0, count = indices.device() == Device::cpu() ? indices.size() : 0; i < count; ++i) {
    require(-1 <= index[i] && index[i] < table.shape()[0], "embedding", "index ", i, " is ", index[i],
            ", but the table ", table.shape(), " has the rows 0 to ", table.shape()[0] - 1, ".");
  }
  call.run(0, &Kernels::take_rows, lookup, input(table).moving(rows.bytes()), output<float>(rows));
  return rows;
}

void add_rows(Tensor& table, const Tensor& indices, const Tensor& rows, Indices kind) {
  if (!table.unique()) table = table.clone();
  Launch call("add_rows", table);
  call.run(0, &Kernels::add_rows, describe(call, table, indices, kind), input(rows),
           output(table).moving(2 * rows.bytes()));
}

Packing::Packing(const std::vector<int64_t>& lengths, int64_t steps, bool reverse, Device device) {
  const int64_t batch = std::ssize(lengths);
  std::vector<int64_t> longest_first(batch);
  std::iota(longest_first.begin(), longest_first.end(), 0);
  std::stable_sort(longest_first.begin(), longest_first.end(),
                   [&](int64_t a, int64_t b) { return lengths[a] > lengths[b]; });
  std::vector<int64_t> latest(batch);
  for (int64_t rank = 0; rank < batch; ++rank) latest[longest_first[rank]] = rank;
  std::vector<int64_t> padded_rows;
  std::vector<int64_t> states_before;
  std::vector<int64_t> states_after(batch * steps, -1);
  for (int64_t t = 0; batch > 0 && t < lengths[longest_first[0]]; ++t) {
    int64_t& count = running.emplace_back(0);
    for (; count < batch && t < lengths[longest_first[count]]; ++count) {
      const int64_t sequence = longest_first[count], row = sequence * steps + (reverse ? lengths[sequence] - 1 - t : t);
      states_before.push_back(latest[sequence]);
      states_after[row] = latest[sequence] = batch + std::ssize(padded_rows);
      padded_rows.push_back(row);
    }
  }
  const auto tensor = [&](const std::vector<int64_t>& values) {
    return Tensor::from({std::ssize(values)}, values).to(device);
  };
  order = tensor(longest_first);
  sources = tensor(padded_rows);
  previous = tensor(states_before);
  outputs = tensor(states_after).reshape({batch, steps});
  finals = tensor(latest);
}

void recur(const Packing& packing, const Tensor& weight, const Tensor& bias, RecurrentRun& run) {
  Launch call("recurrent", run.gates);
  call.run(flops_of(weight, run), &Kernels::recur, describe(call, packing, weight), input<float>(bias),
           output<float>(run.gates), output<float>(run.hiddens), output<float>(run.cells));
}

Tensor recur_gradient(const Packing& packing, const Tensor& weight, const RecurrentRun& run, RecurrentRun& gradient) {
  Launch call("recurrent_gradient", run.gates);
  const seam::Recurrence recurrence = describe(call, packing, weight);
  const Device device = weight.device();
  gradient.gates = Tensor::empty(run.gates.shape(), DType::float32, device);
  Tensor products = recurrence.lstm ? gradient.gates : Tensor::empty(run.gates.shape(), DType::float32, device);
  const auto address = [&](Tensor& tensor) { return call.address(output<float>(tensor)); };
  call.run(flops_of(weight, run), &Kernels::recur_gradient, recurrence, input<float>(run.gates),
           input<float>(run.hiddens), input<float>(run.cells),
           seam::RecurrenceGradients{address(gradient.gates), address(products), address(gradient.hiddens),
                                     address(gradient.cells)});
  return products;
}

}  // namespace spool::detail
