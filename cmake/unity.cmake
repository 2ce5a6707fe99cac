# Most of a file's compile time goes into headers and templates that its neighbours use too. So a target's files are
# compiled a folder at a time, and their private names must differ. CMake leaves out a file that has flags of its own.
function(spool_compile_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${SPOOL_UNITY} UNITY_BUILD_MODE GROUP)
  get_target_property(files ${target} SOURCES)
  list(FILTER files INCLUDE REGEX "\\.cpp$")
  foreach(file IN LISTS files)
    cmake_path(GET file PARENT_PATH folder)
    string(MAKE_C_IDENTIFIER "in/${folder}" group)
    set_source_files_properties(${file} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()
