# The table of op cases, which `spool check` and the tests share.
add_library(spool_op_cases OBJECT EXCLUDE_FROM_ALL compare.cpp layer_cases.cpp loss_cases.cpp op_cases.cpp sequence_cases.cpp reference.cpp)
target_include_directories(spool_op_cases PRIVATE ${SPOOL_INCLUDE_DIR})
target_compile_options(spool_op_cases PRIVATE $<$<CONFIG:Release,>:-Og>)
set_source_files_properties(reference.cpp PROPERTIES COMPILE_OPTIONS -O2)
spool_compile_by_folder(spool_op_cases)
