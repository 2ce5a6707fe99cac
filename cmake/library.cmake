# Two libraries with one interface, from the same objects. spool::spool has all that was found. spool::lite never has
# CUDA, MPI or libcurl, for programs that are shipped to other machines.
function(spool_add_objects target)
  add_library(${target} OBJECT ${ARGN})
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O2>)
  target_include_directories(${target} PRIVATE ${SPOOL_INCLUDE_DIR})
  target_include_directories(${target} SYSTEM PRIVATE ${SPOOL_INCLUDE_DIRS})
  target_link_libraries(${target} PRIVATE Eigen3::Eigen nlohmann_json::nlohmann_json ZLIB::ZLIB JPEG::JPEG fmt::fmt)
  spool_compile_by_folder(${target})
endfunction()

# Every source of these folders, but for the parts that are optional or compiled several times.
set(folders core autograd nn optim data training inference tasks)
list(TRANSFORM folders APPEND /*.cpp)
file(GLOB_RECURSE sources RELATIVE ${PROJECT_SOURCE_DIR} ${folders})
list(FILTER sources EXCLUDE REGEX "^core/(cuda/|cpu/kernels|distributed/(no_)?mpi|io/remote/(aws_signature|http|hub_file|s3|web_files|no_remote)\\.)")
spool_add_objects(spool_objects ${sources})
# A new file changes its folder, which configures the build again.
list(TRANSFORM sources REPLACE "/[^/]*$" "")
list(REMOVE_DUPLICATES sources)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${sources})
# Only these two print or handle signals. A program that does not use them links neither.
set_source_files_properties(training/progress.cpp training/stop_signals.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set_source_files_properties(core/device.cpp PROPERTIES COMPILE_DEFINITIONS SPOOL_VERSION="${PROJECT_VERSION}")
set_source_files_properties(data/images/decode.cpp data/images/resample.cpp data/images/transform.cpp data/images/variations.cpp
  data/images/synthetic.cpp core/cpu/convert.cpp
                            PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>) # loops over pixels

include(cmake/cpu_kernels.cmake)
foreach(library spool spool_lite)
  add_library(${library} $<TARGET_OBJECTS:spool_objects> ${SPOOL_KERNELS})
  target_compile_features(${library} PUBLIC cxx_std_20)
  target_include_directories(${library} PUBLIC $<BUILD_INTERFACE:${SPOOL_INCLUDE_DIR}>)
  target_link_libraries(${library} PRIVATE Threads::Threads ZLIB::ZLIB JPEG::JPEG fmt::fmt ${SPOOL_LIBRARIES} ${CMAKE_DL_LIBS})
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
                               core/io/remote/hub_file.cpp core/io/remote/web_files.cpp)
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
