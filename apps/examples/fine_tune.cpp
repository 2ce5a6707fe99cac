// Fine-tunes a pretrained classifier, and prints its accuracy for each class.
#include <iostream>
#include <spool/spool.hpp>
using namespace spool;

int main(int argc, char** argv) {
  if (argc != 3) return std::cerr << "Usage: fine_tune PHOTOS WEIGHTS\n", 2;
  const tasks::Task task = tasks::classification({.data = argv[1], .weights = argv[2]});
  const tasks::Fitted run = tasks::fit(task, {.epochs = 5, .freeze = {"backbone"}, .learning_rate = 0.01});
  for (const tasks::ClassScore& score : (run.test ? run.test : run.validation).value_or(tasks::Evaluation()).classes)
    std::cout << score.name << ": " << 100 * score.recall() << "%\n";
}
