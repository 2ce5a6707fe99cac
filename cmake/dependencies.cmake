# Finds what the library uses. Each optional part sets SPOOL_HAS_..., and cuda.cmake does that for CUDA.

# An environment from environment.yml has its own compiler, so its libraries come before the system's.
if(EXISTS "$ENV{CONDA_PREFIX}/include/eigen3")
  list(APPEND CMAKE_PREFIX_PATH $ENV{CONDA_PREFIX})
endif()

find_package(Eigen3 3.4 REQUIRED NO_MODULE)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
find_package(Iconv REQUIRED)
find_package(nlohmann_json 3.9 REQUIRED)
find_package(fmt 9 REQUIRED)
find_package(JPEG REQUIRED) # libjpeg-turbo
find_path(STB_INCLUDE_DIR stb_image.h PATH_SUFFIXES stb mlpack/core/stb/bundled REQUIRED)

# Libraries that bring no files for CMake.
set(SPOOL_INCLUDE_DIRS ${STB_INCLUDE_DIR})
set(SPOOL_LIBRARIES "")
macro(spool_find library header)
  find_path(${library}_INCLUDE_DIR ${header} REQUIRED)
  find_library(${library}_LIBRARY ${library} REQUIRED)
  list(APPEND SPOOL_INCLUDE_DIRS ${${library}_INCLUDE_DIR})
  list(APPEND SPOOL_LIBRARIES ${${library}_LIBRARY})
endmacro()
spool_find(utf8proc utf8proc.h)
spool_find(webp webp/decode.h)
spool_find(zip zip.h)
spool_find(sentencepiece_train sentencepiece_trainer.h)
spool_find(sentencepiece sentencepiece_processor.h)
if(NOT Iconv_IS_BUILT_IN)
  list(APPEND SPOOL_INCLUDE_DIRS ${Iconv_INCLUDE_DIRS})
  list(APPEND SPOOL_LIBRARIES ${Iconv_LIBRARIES})
endif()

set(SPOOL_HAS_CURL OFF)
set(SPOOL_HAS_MPI OFF)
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
