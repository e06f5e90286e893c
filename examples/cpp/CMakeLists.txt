# cmake -S . -B build -DCMAKE_PREFIX_PATH=WHERE_PARTITA_IS_INSTALLED && cmake --build build

cmake_minimum_required(VERSION 3.22)
project(PartitaExamples LANGUAGES CXX)

find_package(Partita REQUIRED)

add_executable(six_matmul six_matmul.cc)
target_link_libraries(six_matmul PRIVATE Partita::compiler)

add_executable(embed embed.cc)
target_link_libraries(embed PRIVATE Partita::runtime)
