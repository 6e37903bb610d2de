# `cmake --install` gives the C++ library, its headers and what `find_package(Despina)` needs.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/Despina")
install(TARGETS despina EXPORT DespinaTargets
        ARCHIVE COMPONENT library INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(DIRECTORY include/despina TYPE INCLUDE COMPONENT library)
install(EXPORT DespinaTargets NAMESPACE Despina:: DESTINATION "${package_folder}" COMPONENT library)
write_basic_package_version_file(DespinaConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/DespinaConfig.cmake "${PROJECT_BINARY_DIR}/DespinaConfigVersion.cmake"
        DESTINATION "${package_folder}" COMPONENT library)
