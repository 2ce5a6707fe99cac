// A place to try the course's blocks of code.
#include <iostream>
#include <spool/spool.hpp>
using namespace spool;

int main() {
  // Paste one block here.
}
