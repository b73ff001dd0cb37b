cmake_minimum_required(VERSION 3.24)
project(mean CXX)

find_library(KERNELS kernels REQUIRED)
add_executable(mean mean.cpp)
target_link_libraries(mean PRIVATE ${KERNELS})

install(TARGETS mean)
