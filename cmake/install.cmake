# `cmake --install`, the files for `find_package(spool)`, and `cpack` for a .deb.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)
include(cmake/public_headers.cmake)

spool_public_headers(headers ${PROJECT_SOURCE_DIR})
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS spool.hpp)
foreach(header IN LISTS headers)
  cmake_path(GET header PARENT_PATH folder)
  install(FILES ${header} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/spool/${folder})
endforeach()

# A library from conda or a site's MPI is found where it was at build time. What is installed is linked with its final
# search path: to make room for rewriting one, CMake would pad it with empty entries, which mean the working folder.
set(final_search_path INSTALL_RPATH_USE_LINK_PATH ON BUILD_WITH_INSTALL_RPATH ON)
set_target_properties(spool spool_lite PROPERTIES ${final_search_path})
install(TARGETS spool spool_lite spool_classifier EXPORT spool INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
if(SPOOL_BUILD_APPS)
  set(own_folder $<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>)
  file(RELATIVE_PATH to_libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  add_executable(spool_to_install $<TARGET_OBJECTS:spool_main>)
  target_link_libraries(spool_to_install PRIVATE spool::program)
  set_target_properties(spool_to_install PROPERTIES ${final_search_path} INSTALL_RPATH ${own_folder}/${to_libraries}
                        OUTPUT_NAME spool RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/to_install)
  install(TARGETS spool_to_install)
  add_dependencies(spool_program spool_to_install spool_lite spool_classifier) # so that `cmake --install` works after ./run
  set_target_properties(spool_commands PROPERTIES ${final_search_path} INSTALL_RPATH ${own_folder}
                        LIBRARY_OUTPUT_DIRECTORY $<TARGET_FILE_DIR:spool>)
  install(TARGETS spool_commands EXPORT spool)
  install(FILES apps/program.hpp DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/spool/apps)
endif()
install(FILES README.md CHANGELOG.md LICENSE TYPE DOC)
# The manual links to the examples, and to the source from which its course teaches.
install(DIRECTORY docs apps autograd core data inference nn optim tasks training TYPE DOC)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/spool)
install(EXPORT spool NAMESPACE spool:: FILE spool-targets.cmake DESTINATION ${package_folder})
configure_file(cmake/spool-config.cmake.in spool-config.cmake @ONLY)
write_basic_package_version_file(spool-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/spool-config.cmake ${PROJECT_BINARY_DIR}/spool-config-version.cmake DESTINATION ${package_folder})

if(NOT PROJECT_IS_TOP_LEVEL)
  return()
endif()
set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The spool developers")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(needs ca-certificates)
if(SPOOL_HAS_MPI)
  list(APPEND needs openmpi-bin)
endif()
if(NOT BUILD_SHARED_LIBS) # what a program that links the static library links too
  set(CPACK_DEBIAN_PACKAGE_RECOMMENDS
      "zlib1g-dev, libfmt-dev, libutf8proc-dev, libjpeg62-turbo-dev, libsentencepiece-dev, libwebp-dev, libzip-dev, libcurl4-openssl-dev, libssl-dev, libopenmpi-dev, libyaml-cpp-dev")
endif()
list(JOIN needs ", " CPACK_DEBIAN_PACKAGE_DEPENDS)
include(CPack)
