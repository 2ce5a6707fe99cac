#include <spool/apps/cli/flags.hpp>

#include <spool/core/wording.hpp>
#include <spool/inference/onnx.hpp>

namespace spool::app {
namespace {

Value model_name(std::string& model) {
  Value value = words(model);
  value.stored = [](const std::string& word) { return names_onnx_file(word) ? stored_path(word, {}) : word; };
  return value;
}

Value weights(tasks::Weights& field) {
  Value value = path(field);
  value.stored = [](const std::string& word) { return names_hub_model(word) ? word : stored_path(word, {}); };
  return value;
}

Value background(tasks::ImageOptions& images) {
  const auto read = [&](const std::string& word) {
    images.drops_alpha = wording::lowercase(word) == "none";
    if (!images.drops_alpha) images.background = colour_named(word);
  };
  return {read, "COLOUR"};
}

data::Levels levels_named(const std::string& word) {
  const size_t comma = std::min(word.find(','), word.size() - 1);
  return {static_cast<int>(whole_number(word.substr(0, comma), 0, 65535)),
          static_cast<int>(whole_number(word.substr(comma + 1), 0, 65535))};
}

Value mistakes(int64_t& count) {
  const auto read = [&](const std::string& word) {
    count = wording::lowercase(word) == "all" ? INT64_MAX : whole_number(word, 0, billion);
  };
  return {.read = read, .shape = "[N|all]", .if_bare = "20"};
}

}  // namespace

std::vector<Flag> flags(Settings& s) {
  using enum Medium;
  using ImageOptions = tasks::ImageOptions;
  tasks::TaskOptions& task = s.task;
  tasks::FitOptions& fit = s.fit;
  const std::string steps = "train bench", loads = steps + " eval", reads = loads + " info",
                    computes = loads + " predict embed translate", pictures = loads + " predict embed",
                    all = computes + " info export compare check";
  const auto device = [](const std::string& word) { return Device::named(wording::lowercase(word)); };
  const auto dtype = [](const std::string& word) {
    return choice_among(word, {"fp32", "bf16"}) == 0 ? DType::float32 : DType::bfloat16;
  };
  const auto seed = [](const std::string& word) { return whole_number(word, 0, billion * billion - 1); };
  // clang-format off
  return {
    // The model and the data
    {"model", pictures + " info export check", model_name(task.model), "One that `spool info` lists, or a file NAME.onnx [to train: pretrained DINOv2, or a transformer for text]"},
    {"weights", computes + " info export", weights(task.weights), "A run's folder; a safetensors, PyTorch or ONNX file; or a name such as facebook/dinov2-small"},
    {"data", reads, path(task.data, {"synthetic", "fashion-mnist"}), "A folder of images; TFRecord, IDX or CIFAR files; a table of sentences; fashion-mnist; or synthetic"},
    {"columns", reads, words(task.table.columns), "A table's source and target, or file and label, by name or by number from 1"},
    {"encoding", computes + " info export", words(task.table.encoding), "Of text files, by iconv's name, such as CP1252 [UTF-8 or UTF-16]"},
    {"batch-size", computes + " info", whole(fit.batch_size, 1), "Samples at a time [32; 128 for the CIFAR networks; 64 for seq2seq]"},
    {"seed", loads, parsed(task.seed, "N", seed), "Decides the first weights, the order of the samples, augmentation and --val-split [0]"},

    // The splits
    {"val-data", "train info", path(task.val_data, {"none", "fashion-mnist"}), "Validation data, or none [the data's own validation split, or else a tenth of each class]"},
    {"val-split", "train eval", real(task.val_split, 0, 1), "Hold out this fraction for validation", any, "val-data val-source"},
    {"split-seed", "train eval", parsed(task.split_seed, "N", seed), "Decides --val-split [--seed]", any, "", "val-data"},
    {"stratify", "train eval", sets(task.stratify), "--val-split holds out that fraction of each class", images, "", "val-data"},
    {"validate-on-test", "train", sets(task.validate_on_test), "Without a validation split, let the test split choose the best weights, and hold nothing out"},
    {"split", "eval", choice<tasks::Split>(task.split, {"train", "validation", "test"}), "The samples to score [the test split, or else what was held out]"},

    // The run
    {"out", "train", words(fit.out, "FOLDER"), "The run's folder, for its weights, checkpoint, config and metrics [a new one under runs/]"},
    {"no-save", "train", sets(s.saves, false), "Keep no run", any, "out"},
    {"overwrite", "train embed export compare", sets(fit.overwrite), "Replace what is at --out"},
    {"resume", "train", sets(fit.resume), "Continue the run in --out, or start it if there is none", any, "overwrite"},
    {"checkpoint-every", "train", whole(fit.checkpoint_every, 1), "Steps between checkpoints [every ten minutes]"},
    {"time-limit", "train", parsed(fit.time_limit, "TIME", duration_seconds), "Such as 11h45m: save and stop once this has passed"},
    {"report-every", "train", whole(fit.report_every, 1), "Steps between progress lines, and between metrics [by the clock, and by the run's length]"},
    {"epochs", "train", whole(fit.epochs, 1), "Passes over the data [none if a pretrained network gets a new last layer; else the recipe's, or as many as --steps needs]", any, "", "steps"},
    {"steps", "train", whole(fit.steps, 1, 1000 * billion), "Stop after this many steps", any, "", "epochs"},
    {"patience", "train", whole(fit.patience, 1), "Stop after this many epochs without a better validation", any, "", "val-data=none"},
    {"freeze", "train", words(fit.freeze), "Do not train these: backbone (all but the last layer), or layers such as conv1,layer1"},
    {"ema", "train", real(fit.ema, 0, 1), "Validate and save a moving average of the weights, with a decay such as 0.999"},

    // The optimizer
    {"optimizer", steps, choice<tasks::OptimizerKind>(fit.optimizer, {"adam", "adamw", "sgd", "rmsprop"}), "By PyTorch's formulas [adam; adamw to fine-tune, and for the transformer]"},
    {"learning-rate", steps, real(fit.learning_rate, 0, 1e30), "[0.001; 0.004 for the transformer; lower to fine-tune]"},
    {"scale-learning-rate", steps, sets(fit.scale_learning_rate), "Multiply it by the number of workers"},
    {"schedule", "train", choice<tasks::ScheduleKind>(fit.schedule, {"constant", "step", "cosine"}), "Of the learning rate [constant; cosine to fine-tune, and for the transformer]"},
    {"milestones", "train", real(fit.milestones, 0, 1e9), "Epochs after which the step schedule lowers the rate", any, "", "schedule=constant|cosine"},
    {"gamma", "train", real(fit.gamma, 0, 1e3), "The step schedule's factor [0.1]"},
    {"warmup-epochs", "train", real(fit.warmup_epochs, 0, 1e9), "Raise the rate linearly over these [0]"},
    {"momentum", steps, real(fit.momentum, 0, 1), "For sgd and rmsprop [0]", any, "", "optimizer=adam|adamw"},
    {"nesterov", steps, sets(fit.nesterov), "For sgd", any, "", "optimizer=adam|adamw|rmsprop"},
    {"weight-decay", steps, real(fit.weight_decay, 0, 1e30), "[0; 0.01 for adamw; 0.05 for a new transformer]"},
    {"no-decay", steps, choice(fit.no_decay, {"norm", "bias"}), "Parameters without weight decay"},
    {"epsilon", steps, real(fit.epsilon, 0, 1e30), "For adam, adamw and rmsprop [1e-8]", any, "", "optimizer=sgd"},
    {"clip-norm", steps, real(fit.clip_norm, 1e-30, 1e30), "Limit on the gradients' joint L2 norm"},
    {"label-smoothing", steps, real(task.label_smoothing, 0, 1), "[0; 0.1 for a new transformer]"},
    {"dropout", steps, real(task.dropout, 0, 1), "[0.5 for VGG, 0.2 for mobilenet_v2, 0.3 or 0.1 for the transformer, else 0]"},
    {"accumulate", steps, whole(fit.accumulate, 1, 4096), "Batches whose gradients make one step [1]"},

    // The machine
    {"device", computes + " info check", parsed(s.device, "DEVICE", device), "cpu, cuda or cuda:N [the GPU if there is one]"},
    {"precision", computes + " info check", choice<Precision>(s.precision, {"fp32", "tf32", "fp16", "bf16", "int8"}), "Of products and convolutions; the CPU has fp32, bf16, and int8 for inference [fp32]"},
    {"autotune", pictures + " check", sets(s.autotune), "Time cuDNN's algorithms and take the fastest; runs then differ in their bits"},
    {"cuda-graph", steps, sets(fit.cuda_graph), "Let the GPU replay each step by itself; the bits stay the same"},
    {"no-cuda-graph", steps, sets(fit.cuda_graph, false), "Cancel that", any, "cuda-graph"},
    {"threads", computes + " info check", whole(s.threads, 1, 1024), "Compute threads [all cores that the process may use]"},
    {"loader-threads", loads, whole(fit.loader_threads, 1, 1024), "Threads that prepare batches [from the cores and the device]"},
    {"prefetch", loads, whole(fit.prefetch, 1, 1024), "Batches to prepare ahead [2]"},
    {"memory-budget", steps, parsed(fit.memory_budget, "SIZE", budget_bytes), "Such as 12GiB: stay within it by computing activations again [auto: the free memory]"},
    {"spill-dir", steps, path(fit.spill_dir), "A folder on a disk where the CPU's activations may wait instead"},
    {"workers", loads + " check", whole(s.workers, 1, 65536), "Processes in all, each with its own batch and GPU [1, or as --hosts says]", any, "", "hosts"},
    {"hosts", loads + " check", parsed(s.hosts, "HOST", host_name), "Machines that ssh reaches, such as a,b or a:8,b:8", any, "", "workers"},
    {"worker-timeout", loads + " check", parsed(s.worker_timeout, "TIME", duration_seconds), "A worker that keeps the others waiting this long ends the job [10m]"},
    {"gradient-precision", steps, parsed(fit.gradient_dtype, "fp32|bf16", dtype), "What gradients travel as between workers [fp32]"},
    {"filesystem-plugin", all, path(s.plugins), "A shared library that adds a scheme of paths"},

    // The other commands
    {"steps", "bench", whole(fit.steps, 1), "Steps to time [5; 100 with --input-only]"},
    {"warmup", "bench", whole(s.warmup, 0), "Steps before those [2]"},
    {"input-only", "bench", sets(s.input_only), "Time the loader alone", any, "inference profile"},
    {"inference", "bench", sets(s.inference), "Time the forward pass in evaluation mode", any, "memory-budget"},
    {"profile", "bench", sets(s.profile), "Add each op's time, and its share of the machine's arithmetic or bandwidth"},
    {"confusion", "eval", sets(s.confusion), "Add the confusion matrix", images},
    {"mistakes", "eval", mistakes(s.mistakes), "Add the worst mistakes, by file [20]", images},
    {"top", "predict", whole(s.top, 1), "Classes for each image [5]"},
    {"csv", "predict", sets(s.csv), "Print a table, with a row for each image", any, "json"},
    {"out", "embed", words(s.file, "NAME.npy"), "The file to write"},
    {"out", "export", words(s.file, "NAME.onnx"), "The file to write"},
    {"with-preprocessing", "export", sets(s.with_preprocessing), "The graph takes uint8 pictures of any size, and prepares them itself"},
    {"out", "compare", words(s.file, "NAME.svg"), "A picture of their curves"},
    {"config", all, {[](const std::string& /*read before the others*/) {}, "FILE"}, "A YAML file with these names as keys; flags win"},
    {"json", all, sets(s.json), "Print results as JSON, one object a line"},

    // Images
    {"task", "train info", choice<data::Answer>(s.images.layout.answer, {"classification", "multi-label", "regression"}), "What a picture has: one class, any number of labels, or a number [classification]", images},
    {"image-size", pictures + " info export", whole(s.images.image_size, 1, 16384), "Side of the network's input [the weights'; else 224, or 32 for the CIFAR networks]", images},
    {"resize", pictures + " export", choice<ImageOptions::Resize>(s.images.resize, {"squash", "crop"}), "Keep the whole picture, or its proportions [the weights'; else squash, unless a flag asks for a crop]", images},
    {"crop-fraction", pictures + " export", real(s.images.crop_fraction, 0.01, 1), "Resize to size / fraction, and crop the centre [with a crop, 0.875; 1 for the CIFAR networks]", images},
    {"mean", pictures + " export", real(s.images.mean, 0, 1), "Per channel, for pixels in [0, 1] [0.485,0.456,0.406]", images},
    {"std", pictures + " export", real(s.images.deviation, 0, 1e30), "Per channel [0.229,0.224,0.225]", images},
    {"background", pictures, background(s.images), "Behind transparent pixels: a name, '#rrggbb' or R,G,B; none drops alpha [white, or black behind a light drawing]", images},
    {"levels", pictures, parsed(s.images.levels, "LOW,HIGH", levels_named), "The 16-bit values that become black and white [the range that the training pictures use]", images},
    {"bad-files", pictures + " info", choice<bool>(task.skips_bad_files, {"stop", "skip"}), "What an undecodable or missing image does [stop]", images},
    {"label-file", reads, path(s.images.layout.label_files, {"none"}), "A table of files and their labels, or none; it may be repeated [those beside the images]", images},
    {"missing", reads, words(s.images.layout.missing, "CELL"), "The cells that mean no label, or only empty ones [NA, NaN, #DIV/0! and their like]", images},
    {"class-depth", reads, whole(s.images.layout.class_depth, 1, 64), "How far below --data the class folders are, where that is in doubt", images},
    {"image-key", reads, words(s.images.layout.keys.image), "The TFRecord feature with the image file [image/encoded or image]", images},
    {"label-key", reads, words(s.images.layout.keys.label), "The one with the label [image/class/label or label]", images},
    {"first-label", reads, whole(s.images.first_label, 0, 1), "The stored label of the first class [0, or 1 if TFRecords begin there]", images},
    {"labels", "eval predict export", path(s.images.labels), "A text file of the weights' class names, one a line", images},
    {"augment", steps, choice(s.images.augment, {"none", "crop", "flip", "trivial", "erase", "standard"}), "standard is crop,flip [none]", images},
    {"crop-scale", steps, real(s.images.crop_scale, 1e-4, 1), "The least and the most of a picture's area that a crop takes [0.08,1]", images, "", "augment=none|flip|trivial|erase"},
    {"mixup", steps, real(s.images.mixup, 0, 1e6), "Blend pairs of images, by Beta(X, X); try 0.2", images},
    {"cutmix", steps, real(s.images.cutmix, 0, 1e6), "Paste a box from another image, by Beta(X, X); try 1", images},
    {"class-weights", steps, choice<ImageOptions::ClassWeights>(s.images.class_weights, {"none", "balanced"}), "With balanced, each class weighs the same [if one has five times the samples of another]", images},
    {"norm-momentum", steps, real(s.images.norm_momentum, 0, 1), "Save batch norm's running averages, with this momentum [measure its statistics before saving]", images},
    {"synthetic-batches", steps, whole(task.synthetic.batches, 1), "In an epoch of synthetic data [10; 50 for the CIFAR networks]", images, "", "data"},

    // Text
    {"source", reads, path(s.text.source), "Sentences, one a line, in place of --data", text, "data"},
    {"target", reads, path(s.text.target), "Their translations, line by line", text, "data"},
    {"val-source", "train", path(s.text.val_source), "Sentences, one a line, in place of --val-data", text, "val-data"},
    {"val-target", "train", path(s.text.val_target), "Their translations, line by line", text, "val-data"},
    {"max-length", "train", whole(s.text.max_length, 1, 10000), "Pairs with more tokens on a side are not trained on [250]", text},
    {"beam", "train eval translate", whole(s.text.beam, 1, 100), "Width of the search; 1 is greedy [1]", text},
    {"best", "translate", whole(s.best, 1, 100), "Print so many translations of each line, with its number and their scores", text},
    {"prefix", "train eval translate", words(s.text.prefix, "TEXT"), "Goes before each source, as T5's 'translate English to German:' does [the weights']", text},
    {"batch-tokens", steps, whole(s.text.batch_tokens, 1), "Target tokens in a transformer's batch [a hundredth of the corpus, up to 2048]", text, "batch-size"},
    {"num-words", steps + " info", whole(s.text.num_words, 5, 10'000'000), "The most tokens in each vocabulary [as the corpus needs, up to 8000]", text},
    {"subwords", steps + " info", sets(s.text.subwords), "SentencePiece's pieces, which real data gets by default", text},
    {"words", steps + " info", sets(s.text.subwords, false), "Whole words instead; rare ones become <unk>", text, "subwords"},
    {"cased", steps + " info", sets(s.text.cased), "Keep letter case, as real data does by default", text},
    {"lowercase", steps + " info", sets(s.text.cased, false), "Lowercase the text instead", text, "cased"},
    {"embedding", steps + " info", whole(s.text.embedding, 1, 1'000'000), "The transformer's width [128]; seq2seq's embeddings [256]", text},
    {"hidden", steps + " info", whole(s.text.hidden, 1, 1'000'000), "The transformer's feed-forward layers [twice its width]; seq2seq's states [512]", text},
    {"heads", steps + " info", whole(s.text.heads, 1, 1024), "Of the transformer's attention [4]", text},
    {"layers", steps + " info", whole(s.text.layers, 1, 100), "Of the encoder and of the decoder [4; 1 for seq2seq]", text},
    {"cell", steps + " info", choice<nn::Seq2seqOptions::Cell>(s.text.cell, {"lstm", "gru"}), "Of seq2seq [lstm]", text},
    {"bidirectional", steps + " info", sets(s.text.bidirectional), "seq2seq's encoder reads both ways, each with half of --hidden", text}};
  // clang-format on
}

Words flags_of(const std::string& command, bool only_bare) {
  Settings unused;
  Words names;
  for (const Flag& flag : flags(unused)) {
    if (flag.is_for(command) && (!only_bare || flag.value.shape.empty())) names.push_back(flag.name);
  }
  return names;
}

}  // namespace spool::app
