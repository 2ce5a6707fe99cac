# Part of spool's build, or a project of its own beside an installed spool.
if(NOT TARGET spool::spool)
  cmake_minimum_required(VERSION 3.22)
  project(spool_examples LANGUAGES CXX)
  find_package(spool REQUIRED COMPONENTS spool classifier)
endif()

foreach(name line_fit custom_op custom_layer custom_dataset regression resnet50 vgg16 seq2seq fine_tune gan unet)
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE spool::spool)
endforeach()

if(TARGET spool::program)
  foreach(name own_program own_translator language_model)
    add_executable(${name} ${name}.cpp)
    target_link_libraries(${name} PRIVATE spool::program)
  endforeach()
endif()

find_package(Threads REQUIRED)
add_executable(classify_pixels classify_pixels.cpp)
target_link_libraries(classify_pixels PRIVATE spool::classifier Threads::Threads)

# A plug-in takes the headers alone.
add_library(mirror_plugin MODULE mirror_plugin.cpp)
target_compile_features(mirror_plugin PRIVATE cxx_std_20)
target_include_directories(mirror_plugin PRIVATE $<TARGET_PROPERTY:spool::lite,INTERFACE_INCLUDE_DIRECTORIES>)
