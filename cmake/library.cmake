# Three libraries from the same objects. spool::spool has all that was found. spool::lite never has CUDA, MPI or
# libcurl, and spool::classifier has only what a Classifier of safetensors needs.
function(spool_add_objects target level)
  add_library(${target} OBJECT ${ARGN})
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:${level}>)
  target_include_directories(${target} PRIVATE ${SPOOL_INCLUDE_DIR})
  target_include_directories(${target} SYSTEM PRIVATE ${SPOOL_INCLUDE_DIRS})
  target_link_libraries(${target} PRIVATE Eigen3::Eigen nlohmann_json::nlohmann_json ZLIB::ZLIB JPEG::JPEG fmt::fmt)
  spool_compile_by_folder(${target})
endfunction()

# Every source of these folders, but for the parts that are optional or compiled several times.
set(folders core autograd nn optim data training inference tasks)
list(TRANSFORM folders APPEND /*.cpp)
file(GLOB_RECURSE sources RELATIVE ${PROJECT_SOURCE_DIR} ${folders})
# A new file changes its folder, which configures the build again.
list(TRANSFORM sources REPLACE "/[^/]*$" "" OUTPUT_VARIABLE folders)
list(REMOVE_DUPLICATES folders)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${folders})
list(FILTER sources EXCLUDE REGEX "^core/(cuda/|cpu/kernels|distributed/(no_)?mpi|io/remote/(aws_signature|http|hub_file|s3|web_files|no_remote)\\.)")
list(REMOVE_ITEM sources inference/safetensors_only.cpp)

# Moves the files that match from `sources` to the list `part`.
macro(spool_split part pattern)
  set(${part} ${sources})
  list(FILTER ${part} INCLUDE REGEX "${pattern}")
  list(REMOVE_ITEM sources ${${part}})
endmacro()
spool_split(stores "^core/io/(pickle|torch_file|zip|checkpoint|remote/)")
spool_split(engine "^(core|autograd|nn|data/images/(decode|headers|jpeg|webp|resample|transform|variations))")
spool_split(image_files "^inference/(classifier|image_weights|model_file|published|published_vits|tensor_names)[.]|^data/text/encoding")
# Outside the engine, little time is spent in our own loops, and -O1 builds in two thirds of the time.
spool_add_objects(spool_engine -O2 ${engine})
spool_add_objects(spool_image_files -O1 ${image_files})
spool_add_objects(spool_rest -O1 ${stores} ${sources})
set(SPOOL_OBJECTS $<TARGET_OBJECTS:spool_engine> $<TARGET_OBJECTS:spool_image_files> $<TARGET_OBJECTS:spool_rest>)
target_compile_options(spool_engine PRIVATE -ffunction-sections) # so that the linker can drop what is never called
target_compile_options(spool_image_files PRIVATE -ffunction-sections)

# Only a program that decodes pictures links their libraries.
set_source_files_properties(data/images/jpeg.cpp data/images/webp.cpp data/images/headers.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# Only these two print or handle signals. A program that does not use them links neither.
set_source_files_properties(training/progress.cpp training/stop_signals.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set_source_files_properties(core/device.cpp PROPERTIES COMPILE_DEFINITIONS SPOOL_VERSION="${PROJECT_VERSION}")
set_source_files_properties(data/images/decode.cpp data/images/resample.cpp data/images/transform.cpp data/images/variations.cpp
  data/images/synthetic.cpp core/cpu/convert.cpp
                            PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>) # loops over pixels

include(cmake/cpu_kernels.cmake)
add_library(spool ${SPOOL_OBJECTS})
add_library(spool_lite ${SPOOL_OBJECTS})
add_library(spool_classifier STATIC $<TARGET_OBJECTS:spool_engine> $<TARGET_OBJECTS:spool_image_files>)
foreach(library spool spool_lite spool_classifier)
  string(REPLACE "spool_" "" name ${library})
  add_library(spool::${name} ALIAS ${library})
  target_sources(${library} PRIVATE ${SPOOL_KERNELS})
  target_compile_features(${library} PUBLIC cxx_std_20)
  target_include_directories(${library} PUBLIC $<BUILD_INTERFACE:${SPOOL_INCLUDE_DIR}>)
  target_link_libraries(${library} PRIVATE Threads::Threads ZLIB::ZLIB JPEG::JPEG fmt::fmt ${webp_LIBRARY} ${CMAKE_DL_LIBS})
  # The headers hold code, so only the interface is kept between releases, not the binary one.
  set_target_properties(${library} PROPERTIES EXPORT_NAME ${name} VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION})
endforeach()
target_link_libraries(spool PRIVATE ${SPOOL_LIBRARIES})
target_link_libraries(spool_lite PRIVATE ${SPOOL_LIBRARIES})
target_link_libraries(spool_classifier PRIVATE $<$<NOT:$<BOOL:${Iconv_IS_BUILT_IN}>>:${Iconv_LIBRARIES}>)
target_link_options(spool_classifier INTERFACE $<$<PLATFORM_ID:Linux>:LINKER:--gc-sections,--as-needed>)

# What stands in for each part that a library lacks.
spool_add_objects(spool_no_cuda -O1 core/cuda/absent.cpp)
spool_add_objects(spool_no_curl -O1 core/io/remote/no_remote.cpp)
spool_add_objects(spool_no_mpi -O1 core/distributed/no_mpi.cpp)
spool_add_objects(spool_no_formats -O1 inference/safetensors_only.cpp)
foreach(library spool_lite spool_classifier)
  target_sources(${library} PRIVATE $<TARGET_OBJECTS:spool_no_cuda> $<TARGET_OBJECTS:spool_no_curl> $<TARGET_OBJECTS:spool_no_mpi>)
endforeach()
target_sources(spool_classifier PRIVATE $<TARGET_OBJECTS:spool_no_formats>)

include(cmake/cuda.cmake)
if(NOT SPOOL_HAS_CUDA)
  target_sources(spool PRIVATE $<TARGET_OBJECTS:spool_no_cuda>)
endif()

if(SPOOL_HAS_CURL)
  spool_add_objects(spool_curl -O1 core/io/remote/aws_signature.cpp core/io/remote/http.cpp core/io/remote/s3.cpp
                               core/io/remote/hub_file.cpp core/io/remote/web_files.cpp)
  target_link_libraries(spool_curl PRIVATE CURL::libcurl OpenSSL::Crypto)
  target_link_libraries(spool PRIVATE CURL::libcurl OpenSSL::Crypto)
endif()
target_sources(spool PRIVATE $<TARGET_OBJECTS:spool_$<$<NOT:$<BOOL:${SPOOL_HAS_CURL}>>:no_>curl>)

if(SPOOL_HAS_MPI)
  spool_add_objects(spool_mpi -O2 core/distributed/mpi.cpp)
  target_include_directories(spool_mpi SYSTEM PRIVATE ${MPI_CXX_INCLUDE_DIRS})
  target_compile_definitions(spool_mpi PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
  set(mpi_libraries ${MPI_CXX_LIBRARIES})
  list(FILTER mpi_libraries EXCLUDE REGEX "mpi_cxx|mpicxx|mpichcxx") # only the C interface is used
  target_link_libraries(spool PRIVATE ${mpi_libraries})
endif()
target_sources(spool PRIVATE $<TARGET_OBJECTS:spool_$<$<NOT:$<BOOL:${SPOOL_HAS_MPI}>>:no_>mpi>)
