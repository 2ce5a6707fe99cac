# Finds what the library uses. Each optional part sets SPOOL_HAS_..., and cuda.cmake does that for CUDA.
include(CheckCXXSourceCompiles)

# Whether a statement compiles and links. A library that was built for another C++ standard library does not.
function(spool_links result header statement)
  set(CMAKE_REQUIRED_LIBRARIES ${ARGN})
  set(CMAKE_REQUIRED_QUIET ON)
  check_cxx_source_compiles("#include <cstdio>\n#include <${header}>\nint main(int count, char** words) { ${statement}; }" ${result})
endfunction()

# An environment from environment.yml has its own compiler, so its libraries come before the system's.
if(EXISTS "$ENV{CONDA_PREFIX}/include/eigen3")
  list(APPEND CMAKE_PREFIX_PATH $ENV{CONDA_PREFIX})
endif()

find_package(Eigen3 3.4 REQUIRED NO_MODULE)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
find_package(nlohmann_json 3.9 REQUIRED)
find_path(UTF8PROC_INCLUDE_DIR utf8proc.h REQUIRED)
find_library(UTF8PROC_LIBRARY utf8proc REQUIRED)
find_path(STB_INCLUDE_DIR stb_image.h PATH_SUFFIXES stb mlpack/core/stb/bundled REQUIRED)

find_package(fmt 9 REQUIRED)
set(SPOOL_FMT fmt::fmt)
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "GNU" OR CMAKE_CROSSCOMPILING)
  spool_links(SPOOL_FMT_LINKS fmt/format.h "return int(fmt::format(\"{}\", count).size())" fmt::fmt)
  if(NOT SPOOL_FMT_LINKS)
    set(SPOOL_FMT $<BUILD_INTERFACE:fmt::fmt-header-only>)
  endif()
endif()

foreach(part CURL MPI LIBJPEG SUBWORDS)
  set(SPOOL_HAS_${part} OFF)
endforeach()

if(SPOOL_CURL)
  find_package(CURL 7.88 QUIET)
  find_package(OpenSSL QUIET COMPONENTS Crypto) # for S3's signatures
  if(CURL_FOUND AND OPENSSL_FOUND)
    set(SPOOL_HAS_CURL ON)
  elseif(CURL_FOUND)
    message(WARNING "S3 and HTTP are left out: beside libcurl, they need OpenSSL (libssl-dev).")
  endif()
endif()

if(SPOOL_MPI)
  find_package(MPI 3 QUIET COMPONENTS CXX)
  set(SPOOL_HAS_MPI ${MPI_FOUND})
endif()

if(SPOOL_LIBJPEG)
  find_package(JPEG QUIET)
  if(JPEG_FOUND)
    spool_links(SPOOL_JPEG_IS_TURBO jpeglib.h "jpeg_crop_scanline(nullptr, nullptr, nullptr)" JPEG::JPEG)
    set(SPOOL_HAS_LIBJPEG ${SPOOL_JPEG_IS_TURBO})
  endif()
endif()

if(SPOOL_SUBWORDS)
  find_path(SENTENCEPIECE_INCLUDE_DIR sentencepiece_trainer.h)
  find_library(SENTENCEPIECE_LIBRARY sentencepiece)
  find_library(SENTENCEPIECE_TRAIN_LIBRARY sentencepiece_train)
  if(SENTENCEPIECE_INCLUDE_DIR AND SENTENCEPIECE_LIBRARY AND SENTENCEPIECE_TRAIN_LIBRARY)
    spool_links(SPOOL_SENTENCEPIECE_LINKS ${SENTENCEPIECE_INCLUDE_DIR}/sentencepiece_processor.h
                "return sentencepiece::util::Status().ToString().empty()" ${SENTENCEPIECE_LIBRARY})
    set(SPOOL_HAS_SUBWORDS ${SPOOL_SENTENCEPIECE_LINKS})
  endif()
endif()
