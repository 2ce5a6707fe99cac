cmake_minimum_required(VERSION 3.22)
project(spool VERSION 0.1.0 LANGUAGES CXX)

option(SPOOL_BUILD_APPS "Build the spool program" ${PROJECT_IS_TOP_LEVEL})
option(SPOOL_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(SPOOL_CUDA "Use CUDA if the toolkit and cuDNN are installed" ON)
option(SPOOL_CURL "Read S3 and HTTP if libcurl is installed" ON)
option(SPOOL_LIBJPEG "Use libjpeg-turbo if it is installed" ON)
option(SPOOL_MPI "Train on several workers if MPI is installed" ON)
option(SPOOL_SUBWORDS "Use SentencePiece if it is installed" ON)
option(SPOOL_WARNINGS_AS_ERRORS "Stop the build at a warning" OFF)
set(SPOOL_SANITIZE "" CACHE STRING "Sanitizers, as -fsanitize takes them")

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
  endif()
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  find_program(CMAKE_CXX_COMPILER_LAUNCHER ccache)
  if(NOT CMAKE_CXX_COMPILER_LAUNCHER)
    set(CMAKE_CXX_COMPILER_LAUNCHER "")
  endif()
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
# No fused multiply-add unless the code asks for one: a number's bits must not depend on which loop computed it.
add_compile_options(-Wall -Wextra -Wpedantic -ffp-contract=off $<$<BOOL:${SPOOL_WARNINGS_AS_ERRORS}>:-Werror>)
if(SPOOL_SANITIZE)
  add_compile_options(-fsanitize=${SPOOL_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${SPOOL_SANITIZE})
endif()

find_package(Eigen3 REQUIRED NO_MODULE)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
find_package(fmt 9 REQUIRED)
find_package(nlohmann_json 3.9 REQUIRED)
find_path(UTF8PROC_INCLUDE_DIR utf8proc.h REQUIRED)
find_library(UTF8PROC_LIBRARY utf8proc REQUIRED)
find_path(STB_INCLUDE_DIR stb_image.h PATH_SUFFIXES stb REQUIRED)

# Headers are included as <spool/...>, through this link to the source tree.
set(SPOOL_INCLUDE_DIR ${PROJECT_BINARY_DIR}/include)
file(MAKE_DIRECTORY ${SPOOL_INCLUDE_DIR})
file(CREATE_LINK ${PROJECT_SOURCE_DIR} ${SPOOL_INCLUDE_DIR}/spool SYMBOLIC)

add_library(spool
  core/allocator.cpp core/device.cpp core/error.cpp core/layer_math.cpp core/math.cpp core/random.cpp
  core/sequence_math.cpp core/spill.cpp core/system.cpp core/tensor.cpp core/workers.cpp
  core/cpu/convert.cpp core/cpu/dispatch.cpp core/cpu/threads.cpp
  core/io/checkpoint.cpp core/io/file.cpp core/io/file_system.cpp core/io/s3_text.cpp core/io/safetensors.cpp
  data/arrays.cpp data/bleu.cpp data/dataset.cpp data/decode.cpp data/events.cpp data/folder.cpp data/images.cpp
  data/jpeg.cpp data/loader.cpp data/records.cpp data/resample.cpp data/storage.cpp data/subwords.cpp
  data/text_files.cpp data/tfrecord.cpp data/transform.cpp data/unicode.cpp data/vocabulary.cpp)
add_library(spool::spool ALIAS spool)
target_compile_features(spool PUBLIC cxx_std_20)
target_compile_definitions(spool PRIVATE SPOOL_VERSION="${PROJECT_VERSION}")
target_include_directories(spool PUBLIC ${SPOOL_INCLUDE_DIR})
target_include_directories(spool SYSTEM PRIVATE ${STB_INCLUDE_DIR} ${UTF8PROC_INCLUDE_DIR})
target_link_libraries(spool PRIVATE Eigen3::Eigen Threads::Threads ZLIB::ZLIB fmt::fmt
                                    nlohmann_json::nlohmann_json ${UTF8PROC_LIBRARY} ${CMAKE_DL_LIBS})
include(cmake/cpu_kernels.cmake)
include(cmake/cuda.cmake)

find_package(CURL 7.88 QUIET) # earlier ones cannot sign for S3
if(SPOOL_CURL AND CURL_FOUND)
  target_sources(spool PRIVATE core/io/http.cpp core/io/s3.cpp)
  target_link_libraries(spool PRIVATE CURL::libcurl)
else()
  target_sources(spool PRIVATE core/io/no_remote.cpp)
endif()

set(MPI_CXX_SKIP_MPICXX ON)
if(SPOOL_MPI)
  find_package(MPI 3 QUIET COMPONENTS CXX)
endif()
if(SPOOL_MPI AND MPI_FOUND)
  target_sources(spool PRIVATE core/mpi.cpp)
  target_include_directories(spool SYSTEM PRIVATE ${MPI_CXX_INCLUDE_DIRS})
  set_source_files_properties(core/mpi.cpp PROPERTIES COMPILE_DEFINITIONS "${MPI_CXX_COMPILE_DEFINITIONS}")
  target_link_libraries(spool PRIVATE ${MPI_CXX_LIBRARIES})
else()
  target_sources(spool PRIVATE core/no_mpi.cpp)
endif()

find_package(JPEG QUIET)
if(SPOOL_LIBJPEG AND JPEG_FOUND)
  include(CheckCXXSourceCompiles)
  set(CMAKE_REQUIRED_LIBRARIES JPEG::JPEG)
  check_cxx_source_compiles("#include <cstdio>\n#include <jpeglib.h>\nint main() { return !&jpeg_crop_scanline; }" JPEG_IS_TURBO)
  unset(CMAKE_REQUIRED_LIBRARIES)
endif()
if(SPOOL_LIBJPEG AND JPEG_IS_TURBO)
  set_source_files_properties(data/jpeg.cpp PROPERTIES COMPILE_DEFINITIONS SPOOL_LIBJPEG)
  target_link_libraries(spool PRIVATE JPEG::JPEG)
endif()

find_path(SENTENCEPIECE_INCLUDE_DIR sentencepiece_trainer.h)
find_library(SENTENCEPIECE_LIBRARY sentencepiece)
find_library(SENTENCEPIECE_TRAIN_LIBRARY sentencepiece_train)
if(SPOOL_SUBWORDS AND SENTENCEPIECE_INCLUDE_DIR AND SENTENCEPIECE_LIBRARY AND SENTENCEPIECE_TRAIN_LIBRARY)
  set_source_files_properties(data/subwords.cpp PROPERTIES COMPILE_DEFINITIONS SPOOL_SENTENCEPIECE)
  target_include_directories(spool SYSTEM PRIVATE ${SENTENCEPIECE_INCLUDE_DIR})
  target_link_libraries(spool PRIVATE ${SENTENCEPIECE_TRAIN_LIBRARY} ${SENTENCEPIECE_LIBRARY})
endif()

if(SPOOL_BUILD_APPS)
  find_package(CLI11 2.1 REQUIRED)
  find_package(yaml-cpp REQUIRED)
  add_library(spool_apps OBJECT
    apps/bench.cpp apps/check.cpp apps/check_cases.cpp apps/command_line.cpp apps/config.cpp apps/curves.cpp
    apps/eval.cpp apps/flags.cpp apps/image_task.cpp apps/info.cpp apps/launcher.cpp apps/main.cpp apps/memory_plan.cpp
    apps/metrics.cpp apps/output.cpp apps/predict.cpp apps/run_folder.cpp apps/saver.cpp apps/scorecard.cpp
    apps/stepper.cpp apps/stopping.cpp apps/task.cpp apps/team.cpp apps/text_task.cpp apps/train.cpp apps/translate.cpp)
  target_compile_definitions(spool_apps PRIVATE SPOOL_COMPILER="${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}")
  target_compile_options(spool_apps PRIVATE $<$<CONFIG:Release>:-O1>) # nothing hot is here, and it builds sooner
  target_link_libraries(spool_apps PUBLIC spool CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS}
                        $<IF:$<TARGET_EXISTS:yaml-cpp::yaml-cpp>,yaml-cpp::yaml-cpp,yaml-cpp>)
  add_executable(spool_program)
  set_target_properties(spool_program PROPERTIES OUTPUT_NAME spool)
  target_link_libraries(spool_program PRIVATE spool_apps)
  add_library(mirror_plugin MODULE apps/examples/mirror_plugin.cpp)
  target_include_directories(mirror_plugin PRIVATE ${SPOOL_INCLUDE_DIR})
endif()

if(SPOOL_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
