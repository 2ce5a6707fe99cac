# In another project's build, where nobody has asked for the program, what it lacks only leaves it out.
set(lack SEND_ERROR)
if(NOT SPOOL_BUILD_APPS)
  set(lack STATUS)
endif()
find_package(CLI11 2.1 QUIET)
find_package(yaml-cpp QUIET)
if(NOT CLI11_FOUND OR NOT yaml-cpp_FOUND)
  message(${lack} "spool's program and spool::program need CLI11 2.1 and yaml-cpp (libcli11-dev, libyaml-cpp-dev).")
  return()
endif()
set(yaml yaml-cpp)
if(TARGET yaml-cpp::yaml-cpp)
  set(yaml yaml-cpp::yaml-cpp)
endif()
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  spool_links(SPOOL_YAML_LINKS yaml-cpp/yaml.h "return YAML::Load(std::string(words[0])).IsMap()" ${yaml})
  if(NOT SPOOL_YAML_LINKS)
    message(${lack} "yaml-cpp was built for another C++ standard library. Point yaml-cpp_DIR at one for this, "
                    "or build the library alone, with -DSPOOL_BUILD_APPS=OFF.")
    return()
  endif()
endif()

# The commands, for `program::run`.
add_library(spool_commands
  program.cpp
  check/step_cases.cpp $<TARGET_OBJECTS:spool_op_cases>
  cli/command_line.cpp cli/config.cpp cli/flag_groups.cpp cli/flags.cpp cli/values.cpp
  cluster/cluster.cpp cluster/launcher.cpp
  commands/bench.cpp commands/bench_table.cpp commands/check.cpp commands/compare.cpp commands/eval.cpp
  commands/export.cpp commands/info.cpp commands/predict.cpp
  commands/train.cpp commands/translate.cpp
  compat/compat.cpp compat/reporters.cpp compat/scripts.cpp compat/seq2seq.cpp compat/tf_cnn_benchmarks.cpp
  report/data_report.cpp report/output.cpp report/profile_table.cpp report/run_report.cpp
  tasks/descent.cpp tasks/image_choices.cpp tasks/image_data.cpp tasks/image_task.cpp tasks/memory_need.cpp
  tasks/provenance.cpp tasks/recipe.cpp
  tasks/scorecard.cpp tasks/start.cpp tasks/task.cpp tasks/text_data.cpp tasks/text_task.cpp)
spool_compile_by_folder(spool_commands)
add_library(spool::program ALIAS spool_commands)
set_target_properties(spool_commands PROPERTIES EXPORT_NAME program VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION})
set_source_files_properties(commands/info.cpp PROPERTIES COMPILE_DEFINITIONS "${SPOOL_C_DEFINITIONS}")
target_compile_definitions(spool_commands PRIVATE SPOOL_COMPILER="${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}")
target_compile_options(spool_commands PRIVATE $<$<CONFIG:Release,>:-O1>) # nothing hot is here, and it builds sooner
target_link_libraries(spool_commands PUBLIC spool PRIVATE ${SPOOL_FMT} ${yaml}
                      $<BUILD_INTERFACE:CLI11::CLI11> $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)

add_executable(spool_program main.cpp)
set_target_properties(spool_program PROPERTIES OUTPUT_NAME spool RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(spool_program PRIVATE spool::program)
