find_package(CLI11 2.1 REQUIRED)
find_package(yaml-cpp REQUIRED)
set(yaml yaml-cpp)
if(TARGET yaml-cpp::yaml-cpp)
  set(yaml yaml-cpp::yaml-cpp)
endif()
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  spool_links(SPOOL_YAML_LINKS yaml-cpp/yaml.h "return YAML::Load(std::string(words[0])).IsMap()" ${yaml})
  if(NOT SPOOL_YAML_LINKS)
    message(FATAL_ERROR "yaml-cpp was built for another C++ standard library. Point yaml-cpp_DIR at one for this, "
                        "or build the library alone, with -DSPOOL_BUILD_APPS=OFF.")
  endif()
endif()

add_library(spool_apps OBJECT
  bench.cpp check.cpp check_cases.cpp command_line.cpp config.cpp curves.cpp eval.cpp flags.cpp image_task.cpp info.cpp
  launcher.cpp main.cpp memory_plan.cpp metrics.cpp output.cpp predict.cpp profile_table.cpp run_folder.cpp
  run_report.cpp run_saving.cpp saver.cpp scorecard.cpp stepper.cpp stopping.cpp task.cpp team.cpp text_task.cpp
  train.cpp translate.cpp compat/compat.cpp compat/reporters.cpp compat/scripts.cpp compat/seq2seq.cpp)
target_compile_definitions(spool_apps PRIVATE SPOOL_COMPILER="${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}")
target_compile_options(spool_apps PRIVATE $<$<CONFIG:Release>:-O1>) # nothing hot is here, and it builds sooner
target_link_libraries(spool_apps PUBLIC spool CLI11::CLI11 ${SPOOL_FMT} nlohmann_json::nlohmann_json ${yaml} ${CMAKE_DL_LIBS})

add_executable(spool_program)
set_target_properties(spool_program PROPERTIES OUTPUT_NAME spool RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(spool_program PRIVATE spool_apps)
