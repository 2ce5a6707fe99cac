#include <spool/apps/program.hpp>

int main(int argc, char** argv) { return spool::program::run(argc, argv); }
