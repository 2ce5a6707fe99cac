// Gives the Python tests the library's results. Usage: peer_probe JOB INPUT OUTPUT, where both files are safetensors.
#include <iostream>
#include <spool/autograd/engine/node.hpp>
#include <spool/data/images/decode.hpp>
#include <spool/spool.hpp>

using namespace spool;

namespace {

/// Removes the entries whose names begin with `prefix`, and returns them without it.
NamedTensors take(NamedTensors& tensors, const std::string& prefix) {
  NamedTensors taken;
  for (const auto& [name, tensor] : tensors) {
    if (name.starts_with(prefix)) taken[name.substr(prefix.size())] = tensor;
  }
  std::erase_if(tensors, [&](const auto& entry) { return entry.first.starts_with(prefix); });
  return taken;
}

/// "open.N" says where the tape's Nth ReLU is open, and "pooled.N" is the input of its Nth max pool. Most values have
/// gone by now, so the ops run again.
NamedTensors choices_of(const Tape& tape) {
  std::map<const detail::Slot*, Tensor> values;
  NamedTensors masks, pooled;
  for (const auto& node : detail::nodes_of(tape)) {
    Tensors inputs;
    for (const detail::Link& link : node->inputs)
      inputs.push_back(!link.slot                         ? Tensor()
                       : values.contains(link.slot.get()) ? values[link.slot.get()]
                                                          : link.slot->read());
    const Tensors outputs = node->forward(inputs);
    for (size_t i = 0; i < outputs.size(); ++i) values[node->outputs[i].slot.get()] = outputs[i];
    if (node->name == "max_pool") pooled.emplace(detail::text("pooled.", pooled.size()), inputs[0]);
    const auto is_relu = [](const Attribute& attribute) {
      return (attribute.name == "relu" || attribute.name == "activation") && attribute.values[0] == 1;
    };
    if (node->name != "relu" && std::none_of(node->attributes.begin(), node->attributes.end(), is_relu)) continue;
    std::vector<uint8_t> open;
    for (const float value : outputs[0].to_vector()) open.push_back(value > 0 ? 1 : 0);
    masks.emplace(detail::text("open.", masks.size()), Tensor::from(outputs[0].shape(), open));
  }
  masks.merge(pooled);
  return masks;
}

/// The loss, the tape's choices, and the module's state with each parameter's gradient in its place.
NamedTensors gradients(nn::Module& module, const std::function<Variable()>& compute) {
  Tape tape;
  const Variable loss = compute();
  NamedTensors result = choices_of(tape);
  tape.backward(loss);
  for (const Parameter& parameter : module.parameters()) parameter.set_value(parameter.gradient());
  result.merge(module.state());
  result["loss"] = loss.value();
  return result;
}

NamedTensors image_step(TensorFile& in) {
  const NamedTensors batch = take(in.tensors, "batch.");
  const auto model = nn::image_model(in.metadata.at("model"), {.dropout = 0});
  model->load_state(in.tensors);
  return gradients(*model, [&] { return cross_entropy((*model)(batch.at("inputs")), batch.at("targets")); });
}

/// The logits in evaluation, then the loss and the gradients in training, with no dropout.
NamedTensors family_step(TensorFile& in) {
  const NamedTensors batch = take(in.tensors, "batch.");
  const Tensor& images = batch.at("inputs");
  const auto model = nn::image_model(in.metadata.at("model"), {.classes = 10, .dropout = 0, .size = images.shape()[1]});
  model->load_state(in.tensors);
  model->eval();
  const Tensor logits = (*model)(images).value();
  if (!batch.contains("targets")) return {{"logits", logits}};
  model->train();
  NamedTensors result = gradients(*model, [&] { return cross_entropy((*model)(images), batch.at("targets")); });
  result["logits"] = logits;
  return result;
}

/// The logits of a weights file's network.
NamedTensors classify(TensorFile& in) {
  const ModelFile file(in.metadata.at("file"));
  const ClassifierInfo info = file.classifier_info();
  const auto net = nn::image_model(info.model, {.classes = std::ssize(info.classes), .size = info.preprocessing.size});
  net->load_state(file.tensors);
  net->eval();
  return {{"logits", (*net)(in.tensors.at("inputs")).value()}};
}

/// An ONNX file's outputs. With labels, also its state and its outputs after a step of plain SGD.
NamedTensors onnx_step(TensorFile& in) {
  const auto net = load_onnx(in.metadata.at("file"));
  const Tensor& images = in.tensors.at("inputs");
  net->eval();
  const Tensor before = (*net)(images).value();
  if (in.metadata.contains("again")) export_onnx(in.metadata["again"], *net, images);
  if (!in.tensors.contains("labels")) return {{"before", before}};
  net->train();
  optim::Sgd sgd(net->parameters(), {.learning_rate = std::stod(in.metadata.at("rate"))});
  Tape tape;
  tape.backward(cross_entropy((*net)(images), in.tensors.at("labels")));
  sgd.step();
  net->eval();
  NamedTensors result = net->state();
  result["before"] = before;
  result["after"] = (*net)(images).value();
  return result;
}

/// Any graph's outputs, by name.
NamedTensors onnx_run(TensorFile& in) {
  const auto net = load_onnx(in.metadata.at("file"), {.keeps_layout = true});
  net->eval();
  const NamedVariables inputs(in.tensors.begin(), in.tensors.end());
  NamedTensors result;
  for (const auto& [name, y] : net->run(inputs)) result[name] = y.value();
  if (!in.metadata.contains("repeats")) return result;
  const training::Stopwatch watch;
  for (int i = std::stoi(in.metadata["repeats"]); i > 0; --i) net->run(inputs);
  return {{"seconds", Tensor::full({}, static_cast<float>(watch.seconds()))}};
}

/// The outputs of a text encoder, which it exports from shorter examples.
NamedTensors export_encoder(TensorFile& in) {
  nn::Module net;
  auto &words = net.add<nn::Embedding>("words", 9, 8), &places = net.add<nn::Embedding>("places", 40, 8);
  auto& both_ways = net.add<nn::MultiheadAttention>("both_ways", 8, 2);
  auto& causal = net.add<nn::MultiheadAttention>("causal", 8, 4, nn::MultiheadAttentionOptions{.causal = true});
  const auto forward = [&](const NamedVariables& given) {
    const Variable x = words(given.at("tokens")) + places(arange(given.at("tokens").shape()[1]));
    const Variable states = causal(both_ways(x, given.at("mask").value()));
    return NamedVariables{{"states", states}, {"mean", mean(states, 1)}};
  };
  NamedTensors examples, result;
  for (const auto& [name, x] : in.tensors) examples[name] = slice(x, 1, 0, 10);
  export_onnx(in.metadata.at("file"), net, forward, examples, {.free_axes = {1}});
  for (const auto& [name, y] : forward({in.tensors.begin(), in.tensors.end()})) result[name] = y.value();
  return result;
}

/// Layers and losses whose options have a twin in PyTorch.
NamedTensors twins(TensorFile& in) {
  const NamedTensors batch = take(in.tensors, "batch.");
  nn::Module net;
  auto& line = net.add<nn::Conv1d>("line", 6, 8, nn::Conv1dOptions{.padding = 2, .dilation = 2, .groups = 2});
  auto& norm = net.add<nn::GroupNorm>("norm", 2, 8);
  auto& own = net.add<nn::MultiheadAttention>("own", 8, 2, nn::MultiheadAttentionOptions{.causal = true});
  auto& cross = net.add<nn::MultiheadAttention>("cross", 8, 4);
  net.load_state(in.tensors);
  return gradients(net, [&] {
    const Variable x = norm(line(batch.at("inputs")));
    const Variable tokens = cross(own(x, batch.at("mask")), x, batch.at("mask"));
    const Variable images = resize(reshape(tokens, {2, 3, 4, 8}), {7, 9}, {ResizeOptions::Mode::bilinear});
    const Variable pooled = average_pool(resize(images, {10, 8}), {3, 2, 1, true, false}) +
                            max_pool(resize(images, {12, 10}), {3, 2, 0, true});
    return cross_entropy(pooled, batch.at("labels"), {.label_smoothing = 0.1F, .class_weights = batch.at("weights")}) +
           mean(variance(pooled, {1, 2})) + huber_loss(x, gelu_tanh(tokens));
  });
}

/// Under mpirun. Worker 0 alone has the weights. Also gives each worker's dropout mask.
NamedTensors workers_step(TensorFile& in) {
  const Workers workers;
  NamedTensors batch = take(in.tensors, "batch.");
  for (auto& [name, all] : batch) {
    const int64_t each = all.shape()[0] / workers.count();
    all = slice(all, 0, each * workers.rank(), each * (workers.rank() + 1));
  }
  const auto model = nn::image_model(in.metadata.at("model"));
  if (workers.rank() == 0) model->load_state(in.tensors);
  optim::Averager averager(workers, *model);
  Tape tape;
  averager.backward(tape, cross_entropy((*model)(batch.at("inputs")), batch.at("targets")));
  for (const Parameter& parameter : model->parameters()) parameter.set_value(parameter.gradient());
  NamedTensors result = model->state();
  result["masks"] = workers.sum(dropout(Tensor::full({1000}, 0.5), 0.5).value());
  return result;
}

/// The layers that no model of the program has.
NamedTensors other_layers(TensorFile& in) {
  const NamedTensors batch = take(in.tensors, "batch.");
  nn::Sequential net;
  net.append<nn::ConvTranspose2d>(5, 7, nn::ConvTranspose2dOptions{{4, 3}, 2, 1, {0, 1}});
  net.append(gelu);
  net.append<nn::LayerNorm>(7);
  net.append([](const Variable& x) { return leaky_relu(x); });
  net.load_state(in.tensors);
  return gradients(net, [&] {
    const Variable y = net(batch.at("inputs"));
    return binary_cross_entropy_with_logits(y, batch.at("targets")) +
           binary_cross_entropy(sigmoid(y), batch.at("targets"));
  });
}

NamedTensors text_step(TensorFile& in) {
  using Cell = nn::Seq2seqOptions::Cell;
  const NamedTensors batch = take(in.tensors, "batch.");
  nn::Seq2seq model({.layers = std::stoi(in.metadata.at("layers")),
                     .cell = in.metadata.at("cell") == "gru" ? Cell::gru : Cell::lstm,
                     .bidirectional = in.metadata.at("bidirectional") == "True"});
  model.load_state(in.tensors);
  return gradients(model, [&] { return model.loss(batch.at("inputs"), batch.at("targets"), 0.1F); });
}

NamedTensors bleu(TensorFile& in) {
  const auto sentences = [&](const char* name) {
    std::vector<std::vector<std::string>> all;
    for (const std::string& line : data::split_lines(in.metadata.at(name), name))
      all.push_back(data::split_words(line, false));
    return all;
  };
  return {{"bleu", Tensor::from<double>({}, {data::corpus_bleu(sentences("translations"), sentences("references"))})}};
}

NamedTensors standard_scores(TensorFile& in) {
  const auto lines = [&](const char* name) { return data::split_lines(in.metadata.at(name), name); };
  const data::StandardScores scores = data::standard_scores(lines("translations"), lines("references"));
  return {{"scores", Tensor::from<double>({2}, {scores.bleu, scores.chrf})}};
}

/// Each of TrivialAugment's changes, at some strengths.
NamedTensors changes(TensorFile& in) {
  NamedTensors all;
  for (int change = 0; change <= static_cast<int>(data::Change::equalize); ++change) {
    for (const int64_t strength : {-30, -11, 0, 4, 23})
      all[detail::text(change, " ", strength)] =
          data::changed(in.tensors.at("pixels"), static_cast<data::Change>(change), strength);
  }
  return all;
}

/// An epoch of a Trainer with mixing, class weights and an average. Gives the average, and each step's batch and loss.
NamedTensors recipe(TensorFile& in) {
  const NamedTensors given = take(in.tensors, "batch.");
  nn::Sequential net;
  net.append<nn::Conv2d>(3, 4, nn::Conv2dOptions{.kernel = 3, .padding = 0, .bias = false});
  net.append<nn::BatchNorm>(4);
  net.append([](const Variable& x) { return mean(tanh(x), {1, 2}); });
  net.append<nn::Dense>(4, 4);
  net.load_state(in.tensors);
  optim::Sgd sgd(net.parameters(), {.learning_rate = 0.1, .momentum = 0.9});
  data::Loader loader(data::mixed(data::from_tensors(given.at("inputs"), given.at("labels")),
                                  {4, std::stod(in.metadata.at("mixup")), std::stod(in.metadata.at("cutmix"))}),
                      {.batch_size = 4});
  Tensors inputs;
  Tensors targets;
  Tensors losses;
  const auto loss = [&](const data::Batch& batch) {
    Variable result = cross_entropy(net(batch.inputs), batch.targets,
                                    {.label_smoothing = 0.1F, .class_weights = given.at("weights")});
    inputs.push_back(batch.inputs);
    targets.push_back(batch.targets);
    losses.push_back(result.value().clone());
    return result;
  };
  training::Trainer(net, sgd, loader, loss, {.ema = 0.8}).fit();
  NamedTensors result = net.state();
  result.insert({{"inputs", stack(inputs)}, {"targets", stack(targets)}, {"losses", stack(losses)}});
  return result;
}

/// Applies each row of "gradients" to "weights", under a cosine schedule.
NamedTensors optimize(TensorFile& in) {
  const auto number = [&](const char* name) { return std::stod(in.metadata.at(name)); };
  const Parameter weights(in.tensors.at("weights"));
  const std::string kind = in.metadata.at("optimizer");
  const optim::AdamOptions adam{.weight_decay = number("weight_decay")};
  std::unique_ptr<optim::Optimizer> optimizer;
  if (kind == "Adam") {
    optimizer = std::make_unique<optim::Adam>(Parameters{weights}, adam);
  } else if (kind == "AdamW") {
    optimizer = std::make_unique<optim::AdamW>(Parameters{weights}, adam);
  } else if (kind == "RMSprop") {
    optimizer = std::make_unique<optim::Rmsprop>(
        Parameters{weights},
        optim::RmspropOptions{.weight_decay = number("weight_decay"), .momentum = number("momentum")});
  } else {
    optimizer = std::make_unique<optim::Sgd>(
        Parameters{weights}, optim::SgdOptions{0, number("momentum"), number("weight_decay"), number("nesterov") != 0});
  }
  const Tensor all = in.tensors.at("gradients");
  const optim::Schedule schedule = optim::cosine_schedule(number("lr"), all.shape()[0]);
  for (int64_t step = 0; step < all.shape()[0]; ++step) {
    weights.set_gradient(slice(all, 0, step, step + 1).reshape(weights.shape()));
    optim::clip_norm({weights}, static_cast<float>(number("clip")));
    optimizer->set_learning_rate(schedule(step));
    optimizer->step();
  }
  return {{"weights", weights.value()}};
}

NamedTensors preprocess(TensorFile& in) {
  const std::string& file = in.metadata.at("file");
  return {{"whole", data::read_image(file)}, {"pixels", data::read_image(file, data::Preprocessing())}};
}

/// Random crops as the loader decodes them, and the same from the whole picture.
NamedTensors augment(TensorFile& in) {
  const std::string& file = in.metadata.at("file");
  const data::Preprocessing preprocessing{.size = std::stoi(in.metadata.at("size"))};
  NamedTensors crops;
  for (int seed = 0; seed < 12; ++seed) {
    Random first(seed);
    Random second(seed);
    crops[detail::text("part", seed)] =
        data::crop_encoded(file, data::read_encoded(file), preprocessing,
                           {.crop = data::Augmentation::Crop::resized, .flip = true}, first);
    crops[detail::text("whole", seed)] = data::crop_image(
        data::read_image(file), preprocessing, {.crop = data::Augmentation::Crop::resized, .flip = true}, second);
  }
  return crops;
}

/// A published translator's logits, loss and gradients for a batch of sources and targets.
NamedTensors published_step(TensorFile& in) {
  const tasks::Task task = tasks::translation({.weights = in.metadata.at("folder")});
  tasks::Session session(task, {});
  session.build(Device::cpu());
  auto& network = static_cast<nn::EncoderDecoder&>(*session.network());
  const Tensor &source = in.tensors.at("source"), &target = in.tensors.at("target");
  NamedTensors out{{"logits", network(source, target).value()}};
  Tape tape;
  const Variable loss = network.loss(source, target);
  tape.backward(loss);
  out["loss"] = loss.value();
  for (const Parameter& parameter : network.parameters()) out[parameter.name()] = parameter.gradient();
  const TranslatorInfo info = detail::translator_info(task.model, task.metadata);
  const Tokens tokens = info.encode_source(in.metadata.at("text"));
  out["tokens"] = Tensor::from({std::ssize(tokens)}, tokens);
  return out;
}

}  // namespace

int main(int argc, char** argv) {
  const std::map<std::string, NamedTensors (*)(TensorFile&)> jobs{{"image_step", image_step},
                                                                  {"workers_step", workers_step},
                                                                  {"text_step", text_step},
                                                                  {"published_step", published_step},
                                                                  {"bleu", bleu},
                                                                  {"optimize", optimize},
                                                                  {"preprocess", preprocess},
                                                                  {"augment", augment},
                                                                  {"family_step", family_step},
                                                                  {"twins", twins},
                                                                  {"standard_scores", standard_scores},
                                                                  {"changes", changes},
                                                                  {"recipe", recipe},
                                                                  {"onnx_step", onnx_step},
                                                                  {"export_encoder", export_encoder},
                                                                  {"onnx_run", onnx_run},
                                                                  {"classify", classify},
                                                                  {"other_layers", other_layers}};
  try {
    if (argc != 4) throw Error("usage: peer_probe JOB INPUT OUTPUT");
    TensorFile in = load_safetensors(argv[2]);
    const PrecisionScope scope(in.metadata["precision"] == "bf16" ? Precision::bf16 : Precision::fp32);
    const NamedTensors result = jobs.at(argv[1])(in);
    if (detail::worker_rank == 0) save_safetensors(argv[3], {result});
  } catch (const std::exception& error) {
    std::cerr << error.what() << "\n";
    return 1;
  }
}
