# Two libraries with one interface, from the same objects. spool::spool has all that was found. spool::lite never has
# CUDA, MPI or libcurl, for programs that are shipped to other machines.
function(spool_add_objects target)
  add_library(${target} OBJECT ${ARGN})
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O2>)
  target_include_directories(${target} PRIVATE ${SPOOL_INCLUDE_DIR})
  target_include_directories(${target} SYSTEM PRIVATE ${STB_INCLUDE_DIR} ${UTF8PROC_INCLUDE_DIR})
  target_link_libraries(${target} PRIVATE Eigen3::Eigen nlohmann_json::nlohmann_json ZLIB::ZLIB ${SPOOL_FMT})
  spool_compile_by_folder(${target})
endfunction()

spool_add_objects(spool_objects
  core/device.cpp core/error.cpp core/printing.cpp core/profile.cpp core/random.cpp core/tensor.cpp
  core/backend/backend.cpp core/backend/system.cpp core/distributed/workers.cpp
  core/memory/allocator.cpp core/memory/cpu_cache.cpp core/memory/kept_panels.cpp core/memory/spill.cpp
  core/ops/convolution.cpp core/ops/elementwise.cpp core/ops/indexing.cpp core/ops/loss.cpp
  core/ops/normalization.cpp core/ops/optimizer.cpp
  core/ops/pooling.cpp core/ops/products.cpp core/ops/rearranging.cpp core/ops/reduction.cpp core/ops/sequence.cpp
  core/cpu/convert.cpp core/cpu/dispatch.cpp core/cpu/threads.cpp
  core/io/checkpoint.cpp core/io/file.cpp core/io/file_system.cpp core/io/limits.cpp core/io/local_files.cpp
  core/io/pickle.cpp core/io/pickle_objects.cpp core/io/safetensors.cpp core/io/scratch.cpp core/io/torch_file.cpp
  core/io/zip.cpp core/io/remote/aws_account.cpp core/io/remote/s3_text.cpp
  autograd/gradient_check.cpp autograd/inspect.cpp autograd/record.cpp autograd/tape.cpp autograd/variable.cpp
  autograd/engine/budget.cpp
  nn/module.cpp nn/models/image_models.cpp nn/models/seq2seq.cpp
  optim/averager.cpp optim/optimizer.cpp
  data/dataset.cpp data/loader.cpp data/mixing.cpp
  data/formats/cifar.cpp data/formats/events.cpp data/formats/idx.cpp data/formats/image_records.cpp
  data/formats/picture_files.cpp data/formats/storage.cpp data/formats/tfrecord.cpp
  data/images/decode.cpp data/images/headers.cpp data/images/images.cpp data/images/jpeg.cpp data/images/png.cpp
  data/images/resample.cpp data/images/synthetic.cpp data/images/transform.cpp data/images/variations.cpp
  data/images/webp.cpp
  data/layout/folders.cpp data/layout/label_columns.cpp data/layout/label_tables.cpp data/layout/layout.cpp
  data/layout/part_names.cpp data/layout/parts.cpp data/layout/picture_index.cpp
  data/text/bleu.cpp data/text/class_names.cpp data/text/encoding.cpp data/text/json_lines.cpp data/text/lines.cpp
  data/text/pairs.cpp data/text/quoted_cells.cpp data/text/read_table.cpp data/text/sentence_columns.cpp
  data/text/standard_scores.cpp data/text/subwords.cpp data/text/table.cpp
  data/text/unicode.cpp data/text/vocabulary.cpp
  training/average.cpp training/curves.cpp training/history.cpp
  training/loop.cpp training/loop_setup.cpp training/memory_plan.cpp training/progress.cpp training/run_folder.cpp
  training/run_state.cpp training/stepper.cpp training/stop_signals.cpp training/stopwatch.cpp training/together.cpp
  training/trainer.cpp training/observers/machine_load.cpp
  training/observers/metrics.cpp training/observers/saver.cpp
  inference/classifier.cpp inference/model_file.cpp inference/translator.cpp
  inference/onnx/exporter.cpp inference/onnx/exports.cpp inference/onnx/graph.cpp inference/onnx/layer_operators.cpp
  inference/onnx/layers.cpp inference/onnx/math_operators.cpp inference/onnx/network.cpp inference/onnx/operators.cpp
  inference/onnx/order.cpp inference/onnx/planner.cpp inference/onnx/preprocessing.cpp inference/onnx/read_graph.cpp
  inference/onnx/shape_operators.cpp inference/onnx/write_graph.cpp)
# Only these two print or handle signals. A program that does not use them links neither.
set_source_files_properties(training/progress.cpp training/stop_signals.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set_source_files_properties(core/device.cpp PROPERTIES COMPILE_DEFINITIONS SPOOL_VERSION="${PROJECT_VERSION}")
set_source_files_properties(data/images/decode.cpp data/images/resample.cpp data/images/transform.cpp data/images/variations.cpp
  data/images/synthetic.cpp core/cpu/convert.cpp
                            PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>) # loops over pixels

set(linked Threads::Threads ZLIB::ZLIB ${SPOOL_FMT} ${UTF8PROC_LIBRARY} ${CMAKE_DL_LIBS})
if(SPOOL_HAS_LIBJPEG)
  set_source_files_properties(data/images/jpeg.cpp PROPERTIES COMPILE_DEFINITIONS SPOOL_LIBJPEG)
  target_link_libraries(spool_objects PRIVATE JPEG::JPEG)
  list(APPEND linked JPEG::JPEG)
endif()
if(SPOOL_HAS_SUBWORDS)
  set_source_files_properties(data/text/subwords.cpp PROPERTIES COMPILE_DEFINITIONS SPOOL_SENTENCEPIECE)
  target_include_directories(spool_objects SYSTEM PRIVATE ${SENTENCEPIECE_INCLUDE_DIR})
  list(APPEND linked ${SENTENCEPIECE_TRAIN_LIBRARY} ${SENTENCEPIECE_LIBRARY})
endif()
if(NOT Iconv_IS_BUILT_IN)
  target_include_directories(spool_objects SYSTEM PRIVATE ${Iconv_INCLUDE_DIRS})
  list(APPEND linked ${Iconv_LIBRARIES})
endif()
foreach(part IN LISTS SPOOL_C_LIBRARIES)
  target_include_directories(spool_objects SYSTEM PRIVATE ${SPOOL_${part}_INCLUDE_DIR})
  list(APPEND linked ${SPOOL_${part}_LIBRARY})
endforeach()
list(TRANSFORM SPOOL_C_LIBRARIES PREPEND SPOOL_HAS_ OUTPUT_VARIABLE SPOOL_C_DEFINITIONS)
set_source_files_properties(core/io/zip.cpp data/images/webp.cpp data/text/quoted_cells.cpp
                            PROPERTIES COMPILE_DEFINITIONS "${SPOOL_C_DEFINITIONS}")

include(cmake/cpu_kernels.cmake)
foreach(library spool spool_lite)
  add_library(${library} $<TARGET_OBJECTS:spool_objects> ${SPOOL_KERNELS})
  target_compile_features(${library} PUBLIC cxx_std_20)
  target_include_directories(${library} PUBLIC $<BUILD_INTERFACE:${SPOOL_INCLUDE_DIR}>)
  target_link_libraries(${library} PRIVATE ${linked})
  # The headers hold code, so only the interface is kept between releases, not the binary one.
  set_target_properties(${library} PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION})
endforeach()
add_library(spool::spool ALIAS spool)
add_library(spool::lite ALIAS spool_lite)
set_target_properties(spool_lite PROPERTIES EXPORT_NAME lite)

# What stands in for each part that a library lacks.
spool_add_objects(spool_no_cuda core/cuda/absent.cpp)
spool_add_objects(spool_no_curl core/io/remote/no_remote.cpp)
spool_add_objects(spool_no_mpi core/distributed/no_mpi.cpp)
target_sources(spool_lite PRIVATE $<TARGET_OBJECTS:spool_no_cuda> $<TARGET_OBJECTS:spool_no_curl> $<TARGET_OBJECTS:spool_no_mpi>)

include(cmake/cuda.cmake)
if(NOT SPOOL_HAS_CUDA)
  target_sources(spool PRIVATE $<TARGET_OBJECTS:spool_no_cuda>)
endif()

if(SPOOL_HAS_CURL)
  spool_add_objects(spool_curl core/io/remote/aws_signature.cpp core/io/remote/http.cpp core/io/remote/s3.cpp
                               core/io/remote/web_files.cpp)
  target_link_libraries(spool_curl PRIVATE CURL::libcurl OpenSSL::Crypto)
  target_link_libraries(spool PRIVATE CURL::libcurl OpenSSL::Crypto)
endif()
target_sources(spool PRIVATE $<TARGET_OBJECTS:spool_$<$<NOT:$<BOOL:${SPOOL_HAS_CURL}>>:no_>curl>)

if(SPOOL_HAS_MPI)
  spool_add_objects(spool_mpi core/distributed/mpi.cpp)
  target_include_directories(spool_mpi SYSTEM PRIVATE ${MPI_CXX_INCLUDE_DIRS})
  target_compile_definitions(spool_mpi PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
  set(mpi_libraries ${MPI_CXX_LIBRARIES})
  list(FILTER mpi_libraries EXCLUDE REGEX "mpi_cxx|mpicxx|mpichcxx") # only the C interface is used
  target_link_libraries(spool PRIVATE ${mpi_libraries})
endif()
target_sources(spool PRIVATE $<TARGET_OBJECTS:spool_$<$<NOT:$<BOOL:${SPOOL_HAS_MPI}>>:no_>mpi>)
