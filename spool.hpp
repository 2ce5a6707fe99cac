// All of spool's public interface.
#pragma once

#include <spool/autograd/gradient_check.hpp>
#include <spool/autograd/layer_ops.hpp>
#include <spool/autograd/ops.hpp>
#include <spool/core/io/checkpoint.hpp>
#include <spool/core/io/file_system.hpp>
#include <spool/core/io/safetensors.hpp>
#include <spool/core/profile.hpp>
#include <spool/data/bleu.hpp>
#include <spool/data/events.hpp>
#include <spool/data/images.hpp>
#include <spool/data/loader.hpp>
#include <spool/data/text.hpp>
#include <spool/data/vocabulary.hpp>
#include <spool/nn/batch_norm.hpp>
#include <spool/nn/conv.hpp>
#include <spool/nn/dense.hpp>
#include <spool/nn/loss.hpp>
#include <spool/nn/models/image_models.hpp>
#include <spool/nn/models/seq2seq.hpp>
#include <spool/optim/adam.hpp>
#include <spool/optim/averager.hpp>
#include <spool/optim/clip.hpp>
#include <spool/optim/loss_scaler.hpp>
#include <spool/optim/schedule.hpp>
#include <spool/optim/sgd.hpp>
