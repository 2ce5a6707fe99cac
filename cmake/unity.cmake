# Most of a file's compile time goes into headers and templates that its neighbours use too. So a target's files are
# compiled a top-level folder at a time, with optim/ and training/ in the unit of tasks/, and their private names must
# differ. CMake leaves out a file that has flags of its own.
if(SPOOL_UNITY) # GCC would spend a tenth of its time on collecting garbage in its first GiB
  add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:--param=ggc-min-heapsize=1000000>)
endif()

function(spool_compile_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${SPOOL_UNITY} UNITY_BUILD_MODE GROUP)
  get_target_property(files ${target} SOURCES)
  list(FILTER files INCLUDE REGEX "\\.cpp$")
  foreach(file IN LISTS files)
    file(RELATIVE_PATH path ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/${file})
    string(REGEX MATCH "^[a-z]+" folder ${path})
    string(REGEX REPLACE "optim|training" tasks folder ${folder})
    set_source_files_properties(${file} PROPERTIES UNITY_GROUP ${folder})
  endforeach()
endfunction()
