# In another project's build, where nobody has asked for the program, what it lacks only leaves it out.
set(lack SEND_ERROR)
if(NOT SPOOL_BUILD_APPS)
  set(lack STATUS)
endif()
find_package(yaml-cpp QUIET)
if(NOT yaml-cpp_FOUND)
  message(${lack} "spool's program and spool::program need yaml-cpp (libyaml-cpp-dev).")
  return()
endif()
set(yaml yaml-cpp)
if(TARGET yaml-cpp::yaml-cpp)
  set(yaml yaml-cpp::yaml-cpp)
endif()

# The commands, for `program::run`.
file(GLOB sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} cli/*.cpp cluster/*.cpp commands/*.cpp compat/*.cpp report/*.cpp)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS cli cluster commands compat report)
add_library(spool_commands program.cpp ${sources} check/step_cases.cpp $<TARGET_OBJECTS:spool_op_cases>)
spool_compile_by_folder(spool_commands)
add_library(spool::program ALIAS spool_commands)
set_target_properties(spool_commands PROPERTIES EXPORT_NAME program VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION})
target_compile_definitions(spool_commands PRIVATE SPOOL_COMPILER="${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}")
target_compile_options(spool_commands PRIVATE $<$<CONFIG:Release,>:-Og>) # nothing hot is here, and it builds sooner
target_link_libraries(spool_commands PUBLIC spool PRIVATE fmt::fmt ${yaml}
                      $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)

add_library(spool_main OBJECT main.cpp)
target_include_directories(spool_main PRIVATE ${SPOOL_INCLUDE_DIR})
add_executable(spool_program $<TARGET_OBJECTS:spool_main>)
set_target_properties(spool_program PROPERTIES OUTPUT_NAME spool RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(spool_program PRIVATE spool::program)
