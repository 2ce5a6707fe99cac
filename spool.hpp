// All of spool's public interface.
#pragma once

// It makes {1, 1, 1, 1} of the constant {1, 1, 0, 0}, and so gives a convolution another stride or padding.
#if __GNUC__ == 12 && __GNUC_MINOR__ < 3 && defined(__AVX512F__) &&                                   \
    (__tune_skylake_avx512__ || __tune_cascadelake__ || __tune_cooperlake__ || __tune_cannonlake__ || \
     __tune_icelake_client__ || __tune_icelake_server__ || __tune_tigerlake__ || __tune_rocketlake__)
#error \
    "GCC 12.2 compiles spool's options wrongly when it tunes for this processor. Add -mtune=generic, or use another GCC."
#endif

#include <spool/autograd/composed_ops.hpp>
#include <spool/autograd/gradient_check.hpp>
#include <spool/autograd/inspect.hpp>
#include <spool/autograd/layer_ops.hpp>
#include <spool/autograd/ops.hpp>
#include <spool/autograd/selection_ops.hpp>
#include <spool/core/cuda_graph.hpp>
#include <spool/core/io/checkpoint.hpp>
#include <spool/core/io/file_system.hpp>
#include <spool/core/io/safetensors.hpp>
#include <spool/core/profile.hpp>
#include <spool/data/bleu.hpp>
#include <spool/data/events.hpp>
#include <spool/data/images.hpp>
#include <spool/data/loader.hpp>
#include <spool/data/mixing.hpp>
#include <spool/data/text.hpp>
#include <spool/data/vocabulary.hpp>
#include <spool/inference/classifier.hpp>
#include <spool/inference/onnx.hpp>
#include <spool/inference/translator.hpp>
#include <spool/nn/attention.hpp>
#include <spool/nn/batch_norm.hpp>
#include <spool/nn/conv.hpp>
#include <spool/nn/dense.hpp>
#include <spool/nn/layer_norm.hpp>
#include <spool/nn/loss.hpp>
#include <spool/nn/models/image_models.hpp>
#include <spool/nn/models/mobilenet.hpp>
#include <spool/nn/models/resnet.hpp>
#include <spool/nn/models/seq2seq.hpp>
#include <spool/nn/models/vgg.hpp>
#include <spool/nn/models/vit.hpp>
#include <spool/optim/adam.hpp>
#include <spool/optim/averager.hpp>
#include <spool/optim/clip.hpp>
#include <spool/optim/loss_scaler.hpp>
#include <spool/optim/rmsprop.hpp>
#include <spool/optim/schedule.hpp>
#include <spool/optim/sgd.hpp>
#include <spool/training/history.hpp>
#include <spool/training/memory_plan.hpp>
#include <spool/training/progress.hpp>
#include <spool/training/stop_signals.hpp>
#include <spool/training/together.hpp>
#include <spool/training/trainer.hpp>
