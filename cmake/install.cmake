include(CMakePackageConfigHelpers)

set(package_dir "${CMAKE_INSTALL_DATADIR}/cmake/costate")
# Before 1.0, a new minor version may change the interface.
write_basic_package_version_file(costate-config-version.cmake COMPATIBILITY SameMinorVersion ARCH_INDEPENDENT)

install(DIRECTORY include/costate TYPE INCLUDE)
install(TARGETS costate EXPORT costate-targets)
install(EXPORT costate-targets NAMESPACE costate:: DESTINATION "${package_dir}")
install(
  FILES cmake/costate-config.cmake cmake/costate-dependencies.cmake cmake/costate-compiled.cmake
        cmake/costate-ipopt.cmake cmake/costate-petab.cmake "${PROJECT_BINARY_DIR}/costate-config-version.cmake"
  DESTINATION "${package_dir}")
install(FILES LICENSE TYPE DOC)
