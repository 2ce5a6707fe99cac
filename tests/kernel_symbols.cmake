# Every function that one instruction set's kernels export has that set in its name. Otherwise the linker might pick
# it for callers on a processor that cannot run it.
execute_process(COMMAND ${NM} --defined-only --extern-only ${OBJECT} OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL " [TW] [^\n]*" functions "${symbols}")
if(NOT functions)
  message(FATAL_ERROR "${OBJECT} exports no functions")
endif()
list(FILTER functions EXCLUDE REGEX "${ISA}|__clang_call_terminate")
if(functions)
  message(FATAL_ERROR "shared code compiled for ${ISA}: ${functions}")
endif()
