cmake_minimum_required(VERSION 3.20)
project(DespinaExample LANGUAGES CXX)

find_package(Despina 0.1 REQUIRED)
add_executable(squares squares.cpp)
target_link_libraries(squares PRIVATE Despina::despina)
